# From the repository's root: docker build --file deploy/Dockerfile .
# It uses nothing of BuildKit's, which `az acr build` lacks.

# Both stages are the same Debian release, because the binary links to its C library.
FROM docker.io/library/rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out \
    && bash deploy/linked-crates >/out/crates.cdx.json

# glibc, libgcc and CA roots, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /out/bin/queue-scaler /usr/local/bin/queue-scaler
COPY --from=build /src/LICENSE /out/crates.cdx.json /usr/share/doc/queue-scaler/
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
EXPOSE 9090 9091
ENTRYPOINT ["/usr/local/bin/queue-scaler"]
CMD ["serve"]

# From the repository's root: docker build --file deploy/Dockerfile .

# Both stages are the same Debian release, because the binary links to its C library.
FROM docker.io/library/rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --bin queue-scaler \
    && cp target/release/queue-scaler /queue-scaler

# glibc, libgcc and CA roots, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /queue-scaler /usr/local/bin/queue-scaler
COPY LICENSE /usr/share/doc/queue-scaler/LICENSE
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
EXPOSE 9090 9091
ENTRYPOINT ["/usr/local/bin/queue-scaler"]
CMD ["serve"]

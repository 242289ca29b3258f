name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: The tag is the version
        run: test "$GITHUB_REF_NAME" = "v$(deploy/release version)"
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          environment-name: check
          create-args: --channel conda-forge cargo-deny
      - run: cargo-deny --locked check advisories
        shell: bash -leo pipefail {0}

  # Each on its own architecture: under emulation the compiler would take hours.
  build:
    needs: check
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        part: [image, binary]
        include:
          - {runner: macos-15, part: binary}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - if: matrix.part == 'binary'
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: deploy/release ${{ matrix.part }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.part }}-${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # The identity that signs.
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
    defaults:
      run:
        shell: bash -leo pipefail {0}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: dist
          merge-multiple: true
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          micromamba-version: 2.0.6-0
          environment-name: publish
          create-args: --channel conda-forge cosign=3.0.4 crane=0.21.6 kubernetes-helm=4.2.0 syft=1.44.0
      - name: Log in
        run: |
          crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      # A registry takes only lower-case names.
      - run: deploy/release publish "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/queue-scaler-* dist/SHA256SUMS*

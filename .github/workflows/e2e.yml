name: End to end

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

env:
  KEDA_VERSION: 2.20.2

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        suite: [keda, nodes]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    defaults:
      run:
        shell: bash -leo pipefail {0}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          environment-name: e2e
          create-args: --channel conda-forge etcd kubernetes-client kubernetes-helm kubernetes-server vault
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: helm pull keda --repo https://kedacore.github.io/charts --version "$KEDA_VERSION" --destination "$RUNNER_TEMP"

      - name: The tests under KEDA's programs, from its published images
        if: matrix.suite == 'keda'
        run: |
          export KEDA_OPERATOR=$RUNNER_TEMP/keda KEDA_ADAPTER=$RUNNER_TEMP/keda-adapter KEDA_CRDS=$RUNNER_TEMP/crds
          docker cp "$(docker create "ghcr.io/kedacore/keda:$KEDA_VERSION"):/keda" "$KEDA_OPERATOR"
          docker cp "$(docker create "ghcr.io/kedacore/keda-metrics-apiserver:$KEDA_VERSION"):/keda-adapter" "$KEDA_ADAPTER"
          mkdir "$KEDA_CRDS"
          KUBECONFIG=$RUNNER_TEMP/none helm template keda "$RUNNER_TEMP/keda-$KEDA_VERSION.tgz" \
            --show-only 'templates/crds/*' >"$KEDA_CRDS/all.yaml"
          cargo test --locked --test it -- --ignored --test-threads "$(nproc)" keda::

      - name: The tests on real nodes, with KEDA's published chart
        if: matrix.suite == 'nodes'
        run: |
          export E2E_KUBECONFIG=$RUNNER_TEMP/kubeconfig E2E_ON_NODE="docker exec" KEDA_CHART=$RUNNER_TEMP/keda-$KEDA_VERSION.tgz
          export E2E_IMAGE=queue-scaler:e2e E2E_WORKER_IMAGE=registry.k8s.io/pause:3.10
          kind create cluster --kubeconfig "$E2E_KUBECONFIG" --config - <<END
          kind: Cluster
          apiVersion: kind.x-k8s.io/v1alpha4
          nodes: [{role: control-plane}, {role: worker}, {role: worker}, {role: worker}]
          END
          docker build --file deploy/Dockerfile --tag "$E2E_IMAGE" .
          kind load docker-image "$E2E_IMAGE"
          E2E_HOST=$(docker inspect --format '{{.NetworkSettings.Networks.kind.Gateway}}' kind-control-plane)
          export E2E_HOST
          echo "The tests of an upgrade are left out: they need the previous release."
          cargo test --locked --test it -- --ignored --test-threads "$(nproc)" nodes:: --skip nodes::upgrade --nocapture

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run --servers=containers

  deployment:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Render the Kubernetes manifests
        run: kubectl kustomize deploy/kubernetes/autoscaled
      - name: Start the compose file and ask for its status
        run: |
          docker compose up --build --wait --scale worker=2
          docker compose exec -T worker stream-nb status
      - if: failure()
        run: docker compose logs

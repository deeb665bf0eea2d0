name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: ./.github/actions/nvcc
      - run: make test
        if: github.event_name != 'schedule'
      - uses: mamba-org/setup-micromamba@v2 # `make test-all` fetches CUDA 12's nvcc with it
        if: github.event_name == 'schedule'
        with:
          init-shell: none
      - run: make test-all
        if: github.event_name == 'schedule'

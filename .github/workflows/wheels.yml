name: wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [setup.py, pyproject.toml, MANIFEST.in, .github/**]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # One wheel serves every Python from 3.10 and every torch from 2.10. The older runner gives an older glibc.
  # With no GPU here, the CUDA library is built for all of torch's architectures.
  build:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    strategy:
      matrix:
        include:
          - { runner: ubuntu-22.04, cuda: "1" }
          - { runner: ubuntu-22.04-arm, cuda: "0" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: ./.github/actions/nvcc
        if: matrix.cuda == '1'
      - run: pip install build "setuptools>=77" ninja torch
      - name: Build the source archive, and the wheel from it
        run: python -m build --no-isolation
        env:
          MMROT_OPS_CUDA: ${{ matrix.cuda }}
      - name: Check that the CUDA library is in it
        if: matrix.cuda == '1'
        run: unzip -l dist/*.whl | grep _cuda.abi3.so
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist/

  check:
    needs: build
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
        versions:
          - { python: "3.10", torch: torch==2.10.* }
          - { python: "3.13", torch: torch }
    steps:
      - uses: actions/checkout@v4
      - run: rm -r mmrot_ops # or the tests would import the sources in place of the wheel
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.versions.python }}
      - uses: actions/download-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: dist
      - run: pip install "$TORCH" pytest hypothesis dist/*.whl
        env:
          TORCH: ${{ matrix.versions.torch }}
      - run: pytest tests/ops -m "not slow"

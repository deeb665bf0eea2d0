PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
# One architecture keeps these builds quick: the visible GPU's, or else 7.5.
export TORCH_CUDA_ARCH_LIST ?= native

.PHONY: build lint test test-all test-stacks test-zoo demo benchmark gpu-stage gpu-check

$(VENV)/.installed: pyproject.toml mmrot_ops_bridge.pth
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install "setuptools>=77" ninja torch torchvision
	$(BIN)/pip install --no-build-isolation -e ".[mmrotate,onnx,dev]"
	touch $@

build: $(VENV)/.installed
	$(BIN)/python setup.py --quiet build_ext --inplace

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: build lint
	$(BIN)/pytest -m "not slow"

# CUDA 13 has dropped Pascal, so a test compiles for it with this. Without micromamba, that test skips.
build/cuda12/bin/nvcc:
	micromamba create --yes --quiet --prefix $(abspath build/cuda12) --override-channels -c conda-forge \
		cuda-nvcc-impl cuda-version=12.6

test-all: build lint $(if $(shell command -v micromamba),build/cuda12/bin/nvcc)
	$(BIN)/pytest

# Every config that mmdet and mmrotate ship, and each stack of docs/install.md, which stays in build/stacks.
test-stacks: build
	$(BIN)/pytest tests/stacks

# Each of mmrotate's model families must learn two generated scenes, angles included.
test-zoo: build
	$(BIN)/pytest tests/zoo/test_overfit.py

demo: build
	$(BIN)/mmrot-ops train demo

# Rewrites the figures in docs/speed.csv, docs/speed.md and README.md. PEER is an interpreter with a compiled mmcv.
benchmark: build
	$(BIN)/python tools/benchmark.py --out docs --readme README.md --peer $(or $(PEER),$(error set PEER: see docs/speed.md))
	$(BIN)/python tools/benchmark.py --out docs --readme README.md --peer $(PEER) --steps --rounds 2 --patience 60

gpu-stage: $(VENV)/.installed
	$(BIN)/python tools/gpu_stage.py $(ARGS)

# Uses no venv and no network, so that it runs on a borrowed machine.
gpu-check:
	$(PYTHON) tools/gpu_check.py $(ARGS)

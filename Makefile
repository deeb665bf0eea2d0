PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: build lint test test-all demo benchmark gpu-stage gpu-check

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

test-all: build lint
	$(BIN)/pytest

demo: build
	$(BIN)/mmrot-ops train demo

# Rewrites the figures in docs/speed.md. PEER is an interpreter with a compiled mmcv.
benchmark: build
	$(BIN)/python tools/benchmark.py --out docs --peer $(or $(PEER),$(error set PEER: see docs/speed.md))
	$(BIN)/python tools/benchmark.py --out docs --peer $(PEER) --steps --rounds 2 --patience 60 --rounds 2

gpu-stage: $(VENV)/.installed
	$(BIN)/python -m tests.mmcv_cuda stage build/peer

# Installs nothing, so that it runs on a borrowed machine with no network.
gpu-check:
	$(PYTHON) -m tests.gpu_check $(ARGS)

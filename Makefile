PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: build lint test test-all demo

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

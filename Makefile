PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP ?= $(BIN)/pip
PYTEST := -m pytest --numprocesses logical --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all lint benchmark gpu-check

demo: $(VENV)/examples.installed
	$(BIN)/python examples/digits.py

test: $(VENV)/test.installed
	$(BIN)/python $(PYTEST)

test-all: $(VENV)/test.installed
	$(BIN)/python $(PYTEST) --exhaustive

lint: $(VENV)/test.installed $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/benchmark.installed
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.endurance
	$(BIN)/python -m benchmarks.packing
	$(BIN)/python -m benchmarks.picture

# This installs nothing: $(PYTHON) must have CuPy, PyTorch and the test requirements.
gpu-check:
	$(PYTHON) -m benchmarks.gpu

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Each stamp stands for the extra of the same name.
$(VENV)/%.installed: pyproject.toml | $(BIN)/pip
	$(PIP) install --quiet --editable '.[$*]'
	touch $@

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark

demo: $(VENV)/examples.installed
	$(BIN)/python examples/digits.py

test: $(VENV)/test.installed
	$(BIN)/python -m pytest

lint: $(VENV)/test.installed $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/benchmark.installed
	$(BIN)/python -m benchmarks.report

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# Each stamp stands for the extra of the same name.
$(VENV)/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

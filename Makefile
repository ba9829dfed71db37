PYTHON ?= python3
BIN := .venv/bin

.PHONY: install lint quick test nano

install: .venv/.installed

.venv/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests' tensors are tiny. On a busy machine, threads that wait for each other make them many times slower.
quick test: export OMP_NUM_THREADS = 1

quick: install
	$(BIN)/pytest -m 'not slow'

test: lint
	$(BIN)/pytest

nano: install
	PATH="$(abspath $(BIN)):$$PATH" train/nano.sh runs/nano

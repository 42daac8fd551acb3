# Each target sets up what it needs, from a machine that has only Python and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: test demo test-models lint benchmark check-wheel

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2

demo: $(VENV)/.dev
	$(BIN)/python demos/solver.py

test-models: $(VENV)/.dev
	$(BIN)/python -m pytest -m models

lint: $(VENV)/.dev
	$(BIN)/python -m ruff check
	$(BIN)/python -m ruff format --check
	$(BIN)/python -m mypy

# For example: make benchmark ARGS="--only jacobi --scale 0.1 1"
benchmark: $(VENV)/.peers
	$(BIN)/python -m benchmarks $(ARGS)

check-wheel: $(VENV)/.dev
	$(BIN)/python .ci/check_wheel.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet -e '.[dev,peers]'
	touch $@

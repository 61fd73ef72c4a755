PYTHON ?= python3
BIN := .venv/bin
# Where they are set, these two slow NumPy, and so would flatter linmeta.
TIMED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

.PHONY: verify test lint bench docs notebooks

verify: .venv/has-core
	$(BIN)/linmeta verify $(ARGS)

test: .venv/has-test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-peers
	$(TIMED) -m pytest -q benchmarks
	$(TIMED) benchmarks/table.py $(ARGS)

docs: .venv/has-docs
	rm -rf docs/api docs/_build
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build

notebooks: .venv/has-test
	$(BIN)/python docs/run_notebooks.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

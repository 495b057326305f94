# Every target sets up what it needs in .venv, from the versions in constraints.txt.
PYTHON ?= $(shell for name in python3 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info[:2] not in ((3, 11), (3, 12)))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin

.PHONY: demo test lint benchmarks

demo: .venv/has-base
	$(BIN)/graphmill demo

test: .venv/has-dev
	$(BIN)/pytest -n auto --maxprocesses 4

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmarks: .venv/has-benchmarks
	for name in training building cuts scale jobs growth operation cluster accuracy tuning; do $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "Graphmill needs Python 3.11 or 3.12. See 'Other Pythons' in README.md."; exit 1; }
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".$(if $(filter base,$*),,[$*])"
	touch $@

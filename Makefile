PYTHON ?= python3
BIN := .venv/bin
RELEASE := 8bfb6b38a059a5973bc78fc0166fc9fbcf2280b7
export PATH := $(CURDIR)/.programs/bin:$(PATH)

.PHONY: demo test compat floors lint bench chaos programs test-programs

demo: .venv/core programs
	$(BIN)/reprieve demo

test: .venv/dev test-programs
	$(BIN)/pytest -q -n 3 --dist loadfile

compat: compat/.venv/$(RELEASE) .venv/dev programs
	$(BIN)/pytest -q -n 2 --dist loadfile compat

floors: test-programs
	PYTHON=$(PYTHON) scripts/try-floors

lint: .venv/dev
	@scripts/install-programs luacheck
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/lint_lua.py

bench: .venv/bench programs
	$(BIN)/python -m benchmarks $(ONLY)

chaos: .venv/dev programs
	$(BIN)/python -m chaos $(SEEDS)

programs:
	@scripts/install-programs redis ripgrep

test-programs:
	@scripts/install-programs redis sentinel ripgrep luacheck chromium node compose playwright-mcp promtool

# The pip that comes with Python 3.11 cannot resolve the development dependencies.
$(BIN)/python:
	$(PYTHON) -m venv --upgrade-deps .venv >/dev/null

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	@touch $@

compat/.venv/$(RELEASE):
	PYTHON=$(PYTHON) compat/install-release $(RELEASE) $(@D)
	@touch $@

.venv/bench: .venv/dev
	$(BIN)/python -m pip install -q -e '.[dev,bench]'
	@touch $@

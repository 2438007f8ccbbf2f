PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install -q
# Some pinned versions need Python 3.11.5. An older one, such as Debian 12's, gets the newest that it can run.
PINS = $(shell $(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 11, 5))' && \
	echo -c constraints.txt --build-constraint constraints.txt)
# The pip that comes with Python is too old, and the user may have made .venv.
INSTALL = $(PIP) -c constraints.txt --upgrade pip && $(PIP) $(PINS)
FIRST := compat/.venv/8bfb6b3/installed
RELEASE := compat/.venv/5bf2fc6/installed
SANDBOX := $(if $(filter Linux,$(shell uname)),bubblewrap slirp4netns nftables)
export PATH := $(CURDIR)/.programs/bin:$(PATH)

.PHONY: demo test compat floors newest lint bench chaos image compiled programs test-programs

demo: .venv/core
	@scripts/install-programs redis ripgrep
	$(BIN)/reprieve demo

# The tests spend half their time waiting, so it takes three processes to keep a core busy.
test: .venv/dev compiled test-programs
	$(BIN)/pytest @tests/options.txt

compat: $(FIRST) $(RELEASE) .venv/dev compiled programs
	$(BIN)/pytest -q -n 2 --dist loadfile compat

floors: test-programs
	PYTHON=$(PYTHON) scripts/try-floors

newest: test-programs
	PYTHON=$(PYTHON) scripts/try-newest

lint: .venv/dev
	@scripts/install-programs luacheck
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/lint_lua.py

bench: .venv/bench $(RELEASE) compiled programs
	$(BIN)/python -m benchmarks $(ONLY)

chaos: .venv/dev compiled programs
	$(BIN)/python -m chaos $(SEEDS) $(if $(CALLS),--calls $(CALLS))

image: programs
	@scripts/install-programs buildah debootstrap
	scripts/try-image $(BASE)

# pip compiles what it installs. Under PYTHONDONTWRITEBYTECODE, every process would compile a checkout anew.
compiled: | $(BIN)/python
	@$(BIN)/python -m compileall -q interfaces workers scheduler policies chaos tests/support

programs:
	@scripts/install-programs redis ripgrep $(SANDBOX)

test-programs:
	@scripts/install-programs redis sentinel ripgrep luacheck chromium chromium-headless-shell node compose playwright-mcp promtool typescript minio \
		less $(SANDBOX) $(if $(SANDBOX),iproute2 curl gnupg pinentry-curses cc python3-venv javac)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	@touch $@

compat/.venv/%/installed:
	PYTHON=$(PYTHON) compat/install-release $* $(@D)
	@touch $@

.venv/bench: .venv/dev
	$(INSTALL) -e '.[dev,bench]'
	@touch $@

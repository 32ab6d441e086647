PYTHON ?= python3
MODEL ?= smol-360m
FOLLOW_UP ?= How much is the deposit?
JOBS ?= 2
TESTS ?=
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c requirements.lock

.PHONY: demo test test-fast lint wheel lock

# No model stays loaded between the two commands, so the second finds its KV on disk.
demo: export HOTSEAT_KEEP_ALIVE := 0
demo: REVIEW := $(BIN)/hotseat run -a review --config examples/review/hotseat.toml --model "$(MODEL)" \
	--session demo-$(shell date +%s) --stats
demo: $(VENV)/installed
	$(REVIEW) --file examples/review/agreement.md "A bakery has been offered this agreement." </dev/null
	$(REVIEW) --to accountant "$(FOLLOW_UP)" </dev/null

# Hundreds of tests start the command, and Python may have been told to cache no bytecode.
test: $(VENV)/installed-dev
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile $(SELECT) $(TESTS)

test-fast: SELECT := -m "not slow"
test-fast: test

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry src

# SOURCE is something for pip to install in place of a new wheel, such as a git URL.
wheel:
	$(PYTHON) -I tests/release/check_install.py $(SOURCE)

lock: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev pyproject.toml -o requirements.lock

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Hotseat needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) -e ".[dev]"
	@touch $@ $(VENV)/installed

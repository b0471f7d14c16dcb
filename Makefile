PYTHON ?= python3
BIN := .venv/bin
# The locks are complete, and older pips stumble over extras when they resolve them again.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --compile --no-deps
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate

.PHONY: run test test-long test-postgres opencode axe-core lint lock docs bench chaos

run: .venv/installed
	@$(BIN)/baton run

# The tests mostly wait for sockets and subprocesses, so there are more workers than cores.
test: .venv/installed-dev
	$(BIN)/pytest -q -n 4 --dist worksteal -m 'not long'

test-long: .venv/installed-dev .venv/synapse/installed $(if $(shell command -v npm),axe-core)
	$(BIN)/pytest -q -n 4 --dist worksteal -m long

# The store's tests that take `url` run on both databases in `make test`. These are the ones that run on SQLite there.
test-postgres: .venv/installed-dev
	BATON_TEST_STORE=postgres $(BIN)/pytest -q -n 4 --dist worksteal -m database tests/store tests/sessions

# A real coding agent for the long tests. It needs npm and Linux.
OPENCODE := opencode-linux-$(if $(filter aarch64,$(shell uname -m)),arm64,x64)@1.19.5
opencode: .venv/opencode/package/bin/opencode

.venv/opencode/package/bin/opencode:
	mkdir -p .venv/opencode
	cd .venv/opencode && npm pack --silent $(OPENCODE) && tar -xzf opencode-*.tgz && rm opencode-*.tgz

# Checks the dashboard's accessibility in the browser tests. It needs npm.
AXE := axe-core@4.14.1
axe-core: .venv/axe-core/package/axe.min.js

.venv/axe-core/package/axe.min.js:
	mkdir -p .venv/axe-core
	cd .venv/axe-core && npm pack --silent $(AXE) && tar -xzf axe-core-*.tgz && rm axe-core-*.tgz

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-dev
	missed=0; for name in compare sizes stalls; do $(BIN)/python -m benchmarks.$$name || missed=1; done; exit $$missed

# For example: make chaos SEED=7 STORE=postgres MESSAGES=500 KILLS=10
SEED ?= 1
STORE ?= sqlite postgres
MESSAGES ?= 60
KILLS ?= 3
chaos: .venv/installed-dev .venv/synapse/installed
	for store in $(STORE); do \
	  $(BIN)/python -m benchmarks.chaos --seed $(SEED) --store $$store --messages $(MESSAGES) --kills $(KILLS) || exit; \
	done

docs: .venv/installed
	$(BIN)/python docs/generate.py

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	$(LOCK) pyproject.toml --group build -o requirements.lock
	$(LOCK) pyproject.toml --all-extras --group dev --constraint requirements.lock -o requirements-dev.lock
	$(LOCK) --group synapse -o tests/synapse.lock

.venv/installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Baton needs Python 3.11 or later: make run PYTHON=python3.12")'
	@echo "Installing Baton into .venv. This takes a minute or two, once."
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(INSTALL) --require-hashes -r requirements.lock
	@$(INSTALL) --no-build-isolation --editable .
	@$(BIN)/python -m compileall -q channels gateway
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.lock
	@$(INSTALL) --require-hashes -r requirements-dev.lock
	@touch $@

.venv/synapse/installed: tests/synapse.lock | .venv/installed
	@$(BIN)/python -m venv --clear .venv/synapse
	@.venv/synapse/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --require-hashes -r $<
	@touch $@

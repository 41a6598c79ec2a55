# Each target installs what it needs into a virtual environment. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
VENV ?= .venv
BENCH_VENV ?= .venv-bench
QUESTION ?= What is 1234 * 567?
PEERS ?= $(patsubst tests/peers/%/requirements.txt,%,$(wildcard tests/peers/*/requirements.txt))
ARGS ?=

BIN := $(VENV)/bin
PIP := -m pip install --quiet --disable-pip-version-check --no-warn-conflicts
INSTALL := $(BIN)/python $(PIP) -c constraints.txt

export QUESTION
.PHONY: run research docs test test-slow test-models test-peers lint bench
.NOTPARALLEL:

run: $(VENV)/.local
	@$(BIN)/agent-runtime run "$$QUESTION" --config examples/calculator/agent.toml $(ARGS)

research: $(VENV)/.local $(VENV)/.research
	@$(BIN)/python examples/research/two_hops.py $(ARGS)

# Writes docs/reference from the source, and the manual as a site in build/site. A broken link fails it.
docs: $(VENV)/.dev
	$(BIN)/python -m docs_site.reference
	$(BIN)/python -m docs_site.build

# Many tests start processes, which would each compile the source again where Python may not cache it.
test: $(VENV)/.dev
	@$(BIN)/python -m compileall -q agent_runtime tools
	$(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -m slow --timeout 900 --durations 10 -n 2 --dist worksteal --ignore tests/real $(ARGS)

# One at a time, as a model takes every core.
test-models: $(VENV)/.dev $(VENV)/.local $(VENV)/.gguf
	$(BIN)/pytest -v -m slow --timeout 900 --durations 10 tests/real $(ARGS)

# tests/peers/NAME runs in .venv-NAME, with the packages in its requirements.txt. One peer: PEERS=NAME.
test-peers: export HF_HUB_DISABLE_TELEMETRY = 1
test-peers: export DO_NOT_TRACK = 1
test-peers: export RAY_USAGE_STATS_ENABLED = 0
test-peers: export WANDB_MODE = disabled
test-peers: $(PEERS:%=peer-%)

# With CI, a test whose data or program is missing fails instead of skipping.
peer-%: .venv-%/.peer
	CI=true .venv-$*/bin/pytest -q -m '' --timeout 1800 tests/peers/$* $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(BENCH_VENV)/.peers
	$(BENCH_VENV)/bin/python benchmarks/run.py $(ARGS)

$(VENV)/.made $(BENCH_VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("This needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(@D)
	@touch $@

$(VENV)/.local: $(VENV)/.made pyproject.toml constraints.txt
	$(INSTALL) -e '.[local]'
	@touch $@

$(VENV)/.research: $(VENV)/.made pyproject.toml constraints.txt
	$(INSTALL) -e '.[research]'
	@touch $@

# The tests use only trl's chat templates, BFCL's checker and harbor's models, which need none of their dependencies.
$(VENV)/.dev: $(VENV)/.made pyproject.toml constraints.txt
	$(INSTALL) -e '.[dev]'
	$(INSTALL) --no-deps --ignore-requires-python trl bfcl-eval harbor
	@touch $@

$(VENV)/.gguf: $(VENV)/.made constraints.txt
	$(INSTALL) gguf
	@touch $@

# Apart and without the constraints, since the frameworks that are compared have pins of their own.
$(BENCH_VENV)/.peers: $(BENCH_VENV)/.made pyproject.toml benchmarks/requirements.txt
	$(BENCH_VENV)/bin/python $(PIP) -e . -r benchmarks/requirements.txt
	@touch $@

# Each apart and without the constraints, since peers have pins of their own. uv keeps one copy of PyTorch for them all.
.PRECIOUS: .venv-%/.peer
.venv-%/.peer: tests/peers/%/requirements.txt pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) uv
	$(@D)/bin/uv pip install --quiet --python $(@D) -e '.[train]' pytest pytest-asyncio pytest-timeout -r $<
	@touch $@

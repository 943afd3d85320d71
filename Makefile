# `make demo`, `make test` and `make drills` each set up all that they need.
PYTHON ?= python3
BIN := .venv/bin
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test drills test-torch gpu lint redis

demo: .venv/installed redis
	$(BIN)/tanken train demo --out $(DEMO)
	$(BIN)/tanken report $(DEMO) --out $(DEMO)/report.html

test: lint redis
	$(BIN)/pytest -n 2 --dist worksteal -m 'not drill and not inductor'

# The tests that start a cluster of several nodes, or kill parts of a run. CI runs them after `make test`.
drills: .venv/installed redis
	$(BIN)/pytest -n 2 --dist worksteal -m drill

# Before a release: compiles every preset's update on both ends of the supported range of torch.
test-torch: .venv/installed .venv/oldest/installed
	$(BIN)/pytest -n 2 -m 'compiler or inductor'
	.venv/oldest/bin/pytest -n 2 -m 'compiler or inductor'

# All that needs a GPU, in 25 minutes. It installs nothing: without .venv it uses $(PYTHON) as it is.
gpu:
	$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON)) benchmarks/gpu.py $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt torch==2.13.0 -e '.[dev]'
	touch $@

.venv/oldest/installed: pyproject.toml
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install --quiet torch==2.11.0 -e '.[dev]'
	touch $@

redis:
	@if command -v redis-server >/dev/null || command -v valkey-server >/dev/null; then :; \
	elif command -v apt-get >/dev/null; then \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -y -qq --no-install-recommends redis-server; \
	elif command -v brew >/dev/null; then brew install redis; \
	elif command -v conda >/dev/null; then conda install -y -c conda-forge redis-server; \
	else echo "Install redis-server or valkey-server: there is no apt-get, brew or conda here." >&2; exit 2; fi

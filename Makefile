# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
QUESTION ?= How are tasks delegated? Where is a reply paid for?
DEMO := demo-$(shell date +%m%d-%H%M%S)
MODEL ?= $(if $(ANTHROPIC_API_KEY),,offline)

.PHONY: demo test lint bench live

demo: $(VENV)/.installed
	$(if $(filter offline,$(MODEL)),@echo "This uses the offline model: it only quotes. For Claude set ANTHROPIC_API_KEY.")
	$(BIN)/jitney run --id $(DEMO) --dir graphs --max-cost 0.50 $(if $(MODEL),--model $(MODEL)) \
	  "Briefly, with a sub-agent for each question: $(QUESTION)"
	@$(BIN)/jitney report $(DEMO) --out demo.html

# Many tests start a process, which with no bytecode would compile all of jitney again.
test: $(VENV)/.installed-dev
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -q -n 3 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench:
	$(PYTHON) benchmarks/compare.py

live: $(VENV)/.installed
	$(BIN)/python benchmarks/live.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ $(VENV)/.installed

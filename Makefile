# Needs only Python 3.11+ and make. uv is used from PATH, or installed into .tools.
PYTHON ?= python3
UV := $(or $(shell command -v uv),$(CURDIR)/.tools/bin/uv)
BIN := $(CURDIR)/.venv/bin
READY := .venv/ready
export TASK
unexport PYTHONDONTWRITEBYTECODE  # The tests start many processes.
export PATH := $(PATH):$(dir $(UV))

.PHONY: install demo demo-crash demo-web test pytest lint test-real chaos chaos-unattended bench bench-tasks bench-injection docs screenshots constraints

install: $(READY)
	@echo "Installed. To put perdure on your PATH: source .venv/bin/activate"

demo: $(READY)
	@$(BIN)/python -m examples.demo $(if $(filter command line,$(origin MODEL)),'$(MODEL)')

demo-crash: $(READY)
	@$(BIN)/python -m examples.demo_crash

demo-web: $(READY)
	@$(BIN)/python -m examples.demo_web

# Checking types keeps one core busy, and the tests often wait, so they run side by side.
test: $(READY)
	$(MAKE) --no-print-directory -j 2 lint pytest

# Collecting once compiles the tests, which each process would otherwise do. Any error shows in the run itself.
pytest: $(READY)
	-$(BIN)/pytest --collect-only > /dev/null
	$(BIN)/pytest -q -n 5 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-real: .venv/real
	$(BIN)/pytest -v -m real --timeout 1800

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m tests.chaos.unattended)
	$(if $(ARGS),,$(BIN)/python -m tests.chaos.limit)
	$(if $(ARGS),,$(BIN)/python -m tests.chaos.triggers)

chaos-unattended: $(READY)
	$(BIN)/python -m tests.chaos.unattended $(ARGS)

bench: $(READY)
	$(UV) venv -q --allow-existing --python $(BIN)/python benchmarks/.venv
	$(UV) pip install -q --compile-bytecode --python benchmarks/.venv -r benchmarks/speed/requirements.txt -e .
	$(BIN)/python -m benchmarks $(ARGS)

bench-tasks: $(READY)
	$(UV) venv -q --allow-existing --python $(BIN)/python benchmarks/.venv
	$(UV) pip install -q --python benchmarks/.venv -c constraints.txt -r benchmarks/tasks/requirements.txt -e .
	$(UV) pip install -q --python benchmarks/.venv --no-deps -r benchmarks/tasks/data.txt
	benchmarks/.venv/bin/python -m benchmarks.tasks $(ARGS)

bench-injection: $(READY)
	$(UV) venv -q --allow-existing --python $(BIN)/python benchmarks/.venv
	$(UV) pip install -q --compile-bytecode --python benchmarks/.venv -c constraints.txt -e .
	$(UV) pip install -q --compile-bytecode --python benchmarks/.venv --no-deps -r benchmarks/injection/requirements.txt
	benchmarks/.venv/bin/python -m benchmarks.injection $(ARGS)

docs: $(READY)
	$(BIN)/python -m tests.docs.reference

screenshots: .venv/real
	$(BIN)/python -m tests.docs.screenshots $(ARGS)

constraints: | $(UV)
	$(UV) pip compile -q --universal --all-extras --python-version 3.11 --no-header --no-annotate pyproject.toml -o constraints.txt

$(READY): pyproject.toml constraints.txt | $(UV)
	$(UV) venv -q --allow-existing --python $(PYTHON) .venv
	$(UV) pip install -q --compile-bytecode --python $(BIN)/python -c constraints.txt -e '.[dev]'
	@touch $@

.venv/real: $(READY)
	$(UV) pip install -q --python $(BIN)/python -c constraints.txt -e '.[real]'
	@touch $@

$(CURDIR)/.tools/bin/uv:
	$(PYTHON) -m venv .tools && .tools/bin/pip install -q uv || $(PYTHON) -m pip install -q --upgrade --target .tools uv

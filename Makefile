PYTHON ?= python3
BIN := .venv/bin
SAM := .tools/sam/bin/sam
SAM_VERSION := 1.170.0
PARALLEL := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
export SAM_CLI_TELEMETRY := 0

.PHONY: demo docs test test-ci test-long simulate bench lint install sam

demo: install
	@$(BIN)/nestling demo
	@printf '\nFor `nestling` to be on your PATH: source $(BIN)/activate\n'

test: install $(SAM)
	$(PARALLEL)

test-ci: install $(SAM)
	$(PARALLEL) -m ci

test-long: install $(SAM)
	$(PARALLEL) -m "long and not ci"

# A fixed order of sets makes a seed play alike in every process, and idle threads would only spin.
simulate: install
	PYTHONHASHSEED=0 OMP_NUM_THREADS=1 $(BIN)/python -m tests.simulation $(ARGS)

# DATA is a folder of photos, with one subfolder for each class. EASY_DATA is another, for model.prefer=speed.
bench: install
	$(BIN)/python -m benchmarks.speed "$(DATA)" $(if $(EASY_DATA),--easy "$(EASY_DATA)")
	$(BIN)/python -m benchmarks.crowded_cache
	$(BIN)/python -m benchmarks.scale "$(DATA)"
	$(BIN)/python benchmarks/million_rows.py
	$(BIN)/python -m benchmarks.million_run

lint: install $(SAM)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	AWS_EC2_METADATA_DISABLED=true $(SAM) validate --lint --region us-east-1
	$(BIN)/pytest -q tests/template/test_state_machines.py

docs: install
	$(BIN)/python docs/reference.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

install: .venv/installed

sam: $(SAM)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11, 4) <= sys.version_info < (3, 14))' || \
		{ echo "nestling needs Python 3.11.4 to 3.13. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml uv.lock | $(BIN)/uv
	$(BIN)/uv sync --frozen --quiet --python $(BIN)/python
	@touch $@

# The SAM CLI and the laptop runtime pin different releases of botocore, so it has an environment of its own.
$(SAM): | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/sam
	$(BIN)/uv pip install --quiet --python .tools/sam aws-sam-cli==$(SAM_VERSION)

# `sam build` calls this for each function.
build-%Function:
	PYTHONPATH=src $(PYTHON) -m nestling.bundles "$(ARTIFACTS_DIR)"

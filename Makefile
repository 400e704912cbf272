PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
LOWEST := .venv-lowest
QUICK_TESTS := $(addprefix tests/,data/test_feedback.py detector export features networks packets tables triage \
	models/test_contract.py cli/test_train.py runs/test_tracking.py runs/test_ownership.py runs/test_search_space.py \
	evaluation test_stored_formats.py)

.DEFAULT_GOAL := help
.PHONY: help install train test test-slurm test-lowest lint data bench gpu accuracy logs search reproduce pins

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

install: $(INSTALLED) ## Create .venv with ocad, its extras and its tools, at the pinned versions

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' \
		|| { echo "ocad needs Python 3.11 to 3.13. Name one, as in: make install PYTHON=python3.12"; exit 2; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[packets,onnx,tensorboard,dashboard,benchmarks,dev]'
	@touch $@

train: $(INSTALLED) ## Train, as in ARGS="data=nsl_kdd model=graded"
	@$(BIN)/python train.py $(ARGS)

test: $(INSTALLED) ## Run the tests; those on real data need OCAD_DATA
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)

test-slurm: $(INSTALLED) ## Sweep through a real one-node Slurm; needs root, slurm-wlm, munge and iproute2
	$(BIN)/pytest -m slurm tests/slurm

test-lowest: $(INSTALLED) ## Install the lowest versions that pyproject.toml allows, and run the quick tests on them
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[packets,onnx,tensorboard,dashboard,pyod]'
	$(BIN)/uv pip install --quiet --python $(LOWEST) hypothesis openpyxl polars pytest pytest-xdist
	$(LOWEST)/bin/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(or $(ARGS),$(QUICK_TESTS))

lint: $(INSTALLED) ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

data: $(INSTALLED) ## Download NSL-KDD to $OCAD_DATA/nsl_kdd, or else to your cache folder
	@$(BIN)/python -m ocad.cli.download $(ARGS)

bench: $(INSTALLED) ## Measure speed and memory, as in ARGS="training scoring"
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu: $(INSTALLED) ## Check every network on a real GPU, and measure jobs an hour; needs NSL-KDD
	$(BIN)/python -m benchmarks.gpu $(ARGS)

accuracy: $(INSTALLED) ## Compare models with their peers on every data set; it resumes
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

logs: $(INSTALLED) ## Measure what is found in series, sensor tables and logs
	$(BIN)/python -m benchmarks.logs $(ARGS)

search: $(INSTALLED) ## Compare searches by TPE with random ones and the defaults, on NSL-KDD; it resumes
	$(BIN)/python -m benchmarks.search $(ARGS)

reproduce: $(INSTALLED) ## Rerun both papers and rewrite their tables in docs/results.md; it resumes
	$(BIN)/python -m benchmarks.reproduce $(ARGS)

pins: ## Write the versions in .venv to constraints.txt
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools | sed 's/+.*//' > constraints.txt

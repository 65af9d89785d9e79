# STACK=latest swaps the pinned libraries for the newest torch and ray, in an environment of its own.
STACK ?= pinned
PYTHON ?= python3
VENV ?= $(if $(filter latest,$(STACK)),.venv-latest,.venv)
DEVICE ?= all
OLDEST_PYTHON ?= python3.10
OTHER_PYTHON ?= python3.12
OTHER_LIBRARIES ?= torch numpy
DEEPSPEED ?= deepspeed==0.20.4 einops==0.8.2 hjson==3.1.0 ninja==1.13.2 py-cpuinfo==9.0.0
OTHER_VENV ?= .venv-$(notdir $(OTHER_PYTHON))

BIN := $(VENV)/bin
# TORCH_BUILD=cpu installs with uv, which knows where torch's other builds are. The default one has gigabytes of CUDA.
install_into = $(if $(TORCH_BUILD),uv pip install --torch-backend $(TORCH_BUILD) --python $1,$1 -m pip install --disable-pip-version-check) --quiet
PIP := $(call install_into,$(BIN)/python)
# One worker more than there are cores, since many tests wait for a process or a timeout.
WORKERS := --numprocesses $(shell expr $$(nproc) + 1) --maxprocesses 4
PYTEST := $(BIN)/python -m pytest $(WORKERS) --dist loadgroup
PINS := $(if $(filter latest,$(STACK)),,--constraint constraints.txt)
# Installing nanbench puts its own limits on torch back, so this follows every install.
UPGRADE := $(if $(filter latest,$(STACK)),$(PIP) --upgrade torch "ray[rllib]",true)
# What scenarios pin goes into a cache beside the environment. Most targets go on if that fails, since other scenarios can run.
install_pins = pins=$$($(BIN)/python -m nanbench.cli.needed pins $1) && if [ -n "$$pins" ]; then $(BIN)/nanbench install $$pins; fi
PINNED_IN_TESTS := sb3_unbounded_action
INSTALLED := $(VENV)/.installed
WITH_EXTRAS := $(VENV)/.installed-extras
COMMON := $(if $(PROFILE),--profile $(PROFILE)) $(if $(SEEDS),--seeds $(SEEDS)) $(if $(OUT),--out "$(OUT)") $(ARGS)

.PHONY: help install pins reproduce nightly gpu-check test test-all test-quick test-python test-oldest test-deepspeed recordings lint format bench

help:
	@echo "make reproduce SCENARIO=ppo_logstd|all [DEVICE=all|cpu|cuda] [SEEDS=5] [PROFILE=quick|full] [OUT=DIR] [ARGS=...]"
	@echo "make nightly [SCENARIO=NAME] [PART=2/4] [DEVICE=cpu] [STACK=latest] [OUT=DIR]    run everything and compare with reports/reference"
	@echo "make gpu-check [PARTS='tests scenarios diagnose contained cost'] [DEVICE=cpu] [SEEDS=3] [OUT=DIR]"
	@echo "make install | pins | test | test-all | test-quick | test-python [OTHER_PYTHON=python3.12] | test-oldest | test-deepspeed | recordings | lint | format | bench"

install: $(WITH_EXTRAS)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nanbench needs Python 3.11 or later: set PYTHON=")'
	@echo "Installing into $(VENV). The first time, this takes a few minutes."
	@$(PYTHON) -m venv $(VENV)
ifneq ($(STACK),latest)
	@$(PIP) $(PINS) $(shell grep '^torch==' constraints.txt)
endif
	@$(PIP) $(PINS) --editable ".[dev]" && $(UPGRADE)
	@$(BIN)/python -m compileall -q harness scenarios
	@touch $@

$(WITH_EXTRAS): $(INSTALLED)
	@echo "Installing the libraries of the scenarios outside the core."
	@$(PIP) $(PINS) --editable ".[all]" && $(UPGRADE)
	-@$(call install_pins,$(PINNED_IN_TESTS))
	@touch $@

pins: $(INSTALLED)
	@$(call install_pins,$(or $(SCENARIO),all))

# Only the extras and pins that the scenario needs are installed.
reproduce: SCENARIO ?= ppo_logstd
reproduce: $(INSTALLED)
	@extras=$$($(BIN)/python -m nanbench.cli.needed extras $(SCENARIO)) && if [ -n "$$extras" ]; then \
		echo "Installing the extras $$extras." && $(PIP) $(PINS) --editable ".[$$extras]" && $(UPGRADE); fi
	-@$(call install_pins,$(SCENARIO))
	@$(BIN)/nanbench reproduce $(SCENARIO) --device $(DEVICE) $(COMMON)

nightly: install
	-@$(MAKE) --no-print-directory pins
	@$(BIN)/nanbench nightly $(SCENARIO) $(if $(PART),--part $(PART)) $(if $(filter cpu,$(DEVICE)),--cpu-only) $(COMMON)

gpu-check: install
	@$(BIN)/python -m benchmarks.gpu_check $(PARTS) $(if $(filter cpu,$(DEVICE)),--device cpu) $(COMMON)

test: install
	$(PYTEST) -m "not exhaustive" $(ARGS)

test-all: install
	$(PYTEST) $(ARGS)

test-quick: install
	$(BIN)/python -m pytest --quiet --numprocesses 2 --dist loadgroup -m "not slow and not cuda" $(ARGS)

# The tests that depend on the script's own Python. nanbench itself stays in $(VENV).
$(OTHER_VENV)/.installed:
	$(OTHER_PYTHON) -m venv $(OTHER_VENV)
	$(call install_into,$(OTHER_VENV)/bin/python) $(OTHER_LIBRARIES) gymnasium pandas
	@touch $@

test-python: $(INSTALLED) $(OTHER_VENV)/.installed
	SCRIPT_PYTHON="$(CURDIR)/$(OTHER_VENV)/bin/python" $(BIN)/python -m pytest $(WORKERS) \
		$(patsubst %,tests/diagnose/test_%.py,recovery redo same_bits second_run) tests/test_no_deps.py \
		tests/verify/test_command_trials.py tests/diagnose/test_known_answers.py --afresh cases,causes,deceptive $(ARGS)

# The oldest Python, torch and numpy that diagnose, verify and watch() promise to work in.
test-oldest:
	@$(MAKE) test-python OTHER_PYTHON=$(OLDEST_PYTHON) OTHER_VENV=.venv-oldest OTHER_LIBRARIES="torch==2.3.0 numpy==1.23.5"

# DeepSpeed lies beside the environment, because transformers and accelerate behave differently once they can import it.
$(VENV)/deepspeed: $(INSTALLED)
	DS_ACCELERATOR=cpu $(PIP) --no-deps --upgrade --target $@ $(DEEPSPEED)
	@touch $@

test-deepspeed: $(VENV)/deepspeed
	$(PYTEST) tests/diagnose/test_sharded.py $(ARGS)

# The evidence of the programs with known answers, from which make test works out their diagnoses.
recordings: install
	@$(BIN)/python -m benchmarks.recordings $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: install
	@$(BIN)/python -m benchmarks $(ARGS)

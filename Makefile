PYTHON ?= python3
RANGE ?= HEAD^!
BIN := .venv/bin
VENV := .venv/pyvenv.cfg
INSTALLED := .venv/installed
TOOLS_INSTALLED := .venv/tools-installed
PEERS_INSTALLED := .venv/peers-installed
FRAMEWORKS_INSTALLED := .venv/frameworks-installed
CLIENTS_INSTALLED := .venv/clients-installed
DECODERS_INSTALLED := .venv/decoders-installed
CLUSTER_INSTALLED := .venv/cluster-installed
RCLONE := $(BIN)/rclone
CONDA ?= $(firstword $(shell command -v micromamba || command -v conda) micromamba)
INSTALL := $(BIN)/pip install --constraint constraints.txt --editable
TEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
# An interpreter's version and home as one word; nothing if it is too old or does not run.
identify = $(shell $(1) -c 'import os, sys; sys.version_info < (3, 11) or \
	print(sys.hexversion, os.path.realpath(sys.base_prefix).encode().hex(), sep="-")' 2>/dev/null)
VENV_PYTHON := $(call identify,$(BIN)/python)
WANTED_PYTHON := $(if $(filter file,$(origin PYTHON)),$(VENV_PYTHON),$(call identify,$(PYTHON)))
USE_VENV := $(and $(filter file,$(origin PYTHON)),$(VENV_PYTHON))
GPU_SUITE := $(if $(USE_VENV),$(BIN)/python,$(PYTHON)) -m benchmarks.studies.gpu_suite \
	$(if $(GPU_SECONDS),--seconds $(GPU_SECONDS))
# asv would otherwise file results under the host's name.
MACHINE ?= $(shell $(BIN)/python -c \
	'from bench_lib.system.environment import *; print(describe_environment().machine)')

# Tests and trials start thousands of interpreters, each of which would compile dlbench again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test test-slow test-storage test-media test-league test-frameworks
.PHONY: test-cluster test-package test-versions
.PHONY: league releases lint history gpu gpu-rehearsal install site calibrate FORCE

bench: $(INSTALLED)
	$(BIN)/dlbench run --suite quick

test: lint
	$(TEST)

test-slow: $(TOOLS_INSTALLED)
	$(TEST) -m 'slow and not league and not frameworks and not package and not storage and not media and not cluster'

test-storage: $(TOOLS_INSTALLED) $(CLIENTS_INSTALLED) $(RCLONE)
	$(TEST) -m storage tests/storage

# torchcodec needs FFmpeg's shared libraries.
test-media: $(TOOLS_INSTALLED) $(DECODERS_INSTALLED)
	$(TEST) -m media

test-league: $(TOOLS_INSTALLED) $(PEERS_INSTALLED) $(RCLONE)
	$(BIN)/pytest -m league tests/league

test-frameworks: $(TOOLS_INSTALLED) $(FRAMEWORKS_INSTALLED)
	$(TEST) -m frameworks tests/frameworks

test-cluster: $(TOOLS_INSTALLED) $(CLUSTER_INSTALLED)
	$(BIN)/pytest -m cluster tests/cluster

test-package: $(TOOLS_INSTALLED)
	$(BIN)/pytest -m package

test-versions: $(TOOLS_INSTALLED)
	$(BIN)/python -m tests.versions.matrix

league: $(PEERS_INSTALLED) $(RCLONE)
	$(BIN)/dlbench league

releases: $(INSTALLED)
	$(BIN)/python -m benchmarks.studies.releases

lint: $(TOOLS_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/check-jsonschema --builtin-schema vendor.github-actions action.yml
	$(BIN)/check-jsonschema --builtin-schema vendor.github-workflows .github/workflows/*.yml

history: $(INSTALLED)
	$(BIN)/python -c 'import sys; from asv.machine import Machine, MachineCollection; \
		MachineCollection.save(sys.argv[1], Machine.get_defaults() | {"machine": sys.argv[1]})' \
		'$(MACHINE)'
	$(BIN)/asv run --machine '$(MACHINE)' --record-samples --show-stderr '$(RANGE)'

# These two install nothing. They use PYTHON if it is set, or else .venv if that exists.
gpu:
	$(GPU_SUITE) --results '$(or $(RESULTS),results)'

gpu-rehearsal:
	$(GPU_SUITE) --results '$(or $(RESULTS),build/gpu-rehearsal)' --rehearse

install: $(TOOLS_INSTALLED)

site: $(INSTALLED)
	$(BIN)/python -m bench_lib.report.dashboard.publish site

calibrate: $(INSTALLED)
	$(BIN)/python -m benchmarks.studies.calibrate

$(INSTALLED): pyproject.toml constraints.txt $(VENV)
	@echo "Installing dlbench into .venv. With torch's CUDA build that takes several gigabytes."
	$(INSTALL) .
	touch $@

$(TOOLS_INSTALLED): $(INSTALLED)
	$(INSTALL) '.[dev]'
	touch $@

$(PEERS_INSTALLED): $(INSTALLED)
	$(INSTALL) '.[league]' lightning-utilities tifffile
	$(BIN)/pip install --constraint constraints.txt --no-deps litdata
	touch $@

$(CLIENTS_INSTALLED): $(INSTALLED)
	$(INSTALL) '.[s3]' s3fs obstore
	touch $@

$(DECODERS_INSTALLED): $(INSTALLED)
	$(INSTALL) '.[images,media]' torchcodec opencv-python-headless
	touch $@

$(CLUSTER_INSTALLED): $(INSTALLED)
	$(INSTALL) '.[cluster]'
	touch $@

$(RCLONE): | $(VENV)
	$(CONDA) create --yes --quiet --override-channels --channel conda-forge \
		--prefix '$(CURDIR)/.venv/rclone' rclone
	ln -sf ../rclone/bin/rclone $@

$(FRAMEWORKS_INSTALLED): $(INSTALLED)
	$(INSTALL) '.[frameworks]'
	touch $@

# .venv is made anew if its Python is gone or too old, or if PYTHON is set and names another.
$(VENV): $(if $(filter $(WANTED_PYTHON),$(VENV_PYTHON)),,FORCE)
	@test -n '$(call identify,$(PYTHON))' || { \
		echo "dlbench needs Python 3.11 or later, which '$(PYTHON)' is not." \
			"Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv || { rm -f $@; exit 1; }

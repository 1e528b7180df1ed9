PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KSERVE := $(VENV)/kserve
KSERVE_PINS := tests/adapters/servers/kserve/kserve_side/requirements.txt
# Installs into the environment that it is given. uv is faster, but reads none of pip's settings.
install = $(if $(UV),$(UV) pip install -q -p $(1),$(1)/bin/python -m pip install -q)

.PHONY: demo test record-peers kserve-client lint proto bench constraints

# Serve the examples. FLAGS go to the server: make demo FLAGS=--http-port=9000
demo: $(VENV)/.demo
	$(BIN)/python examples/prepare.py
	$(BIN)/kserve-v2 serve examples $(FLAGS)

# The tests start hundreds of processes, and each would compile the source if nothing had.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q kserve_v2 adapters conformance
	PATH="$$PATH:$(abspath $(KSERVE))/bin" $(BIN)/pytest -n 2 --dist loadfile $(FLAGS)

# Record the replies of real Triton, MLServer and KServe, which the tests compare ours with.
record-peers: $(VENV)/.dev
	@test -n "$$KSERVE_V2_PEERS" || \
		{ echo 'Set KSERVE_V2_PEERS to the folder that benchmarks/install-peers filled.'; exit 1; }
	KSERVE_V2_RECORD=1 $(BIN)/pytest $$(find tests -name 'test_differential*.py' | sort)

# KServe's own clients, for tests/adapters/servers/kserve. Their pins clash with ours.
kserve-client: $(KSERVE)/.done

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

proto: $(VENV)/.dev
	$(BIN)/python -m grpc_tools.protoc -Iproto --include_imports \
		--descriptor_set_out=kserve_v2/protocol/descriptors.binpb proto/*.proto
	cp kserve_v2/protocol/descriptors.binpb conformance/kserve_v2_conformance/wires/

bench: $(VENV)/.dev
	$(BIN)/python benchmarks/run.py $(FLAGS)

# Pin the newest versions that fit together. Needs uv.
constraints:
	uv pip compile -q --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--no-emit-package kserve-v2 requirements-dev.txt -o constraints.txt
	echo kserve==0.21.0 | uv pip compile -q --upgrade --universal --python-version 3.11 \
		--no-header --no-annotate - -o $(KSERVE_PINS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'kserve-v2 needs Python 3.11 or newer: make PYTHON=python3.12 ...'; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[onnx,sklearn]' onnx
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt requirements-dev.txt | $(BIN)/python
	$(call install,$(VENV)) -c constraints.txt -r requirements-dev.txt
	@touch $@

$(KSERVE)/.done: $(KSERVE_PINS) | $(BIN)/python
	$(PYTHON) -m venv $(if $(UV),--without-pip) $(KSERVE)
	$(call install,$(KSERVE)) -r $(KSERVE_PINS)
	ln -sf python $(KSERVE)/bin/kserve-python
	@touch $@

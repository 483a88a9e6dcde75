PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: proto demo airflow test lint soak cluster-test package-test bench

demo: .venv/base
	$(BIN)/python -m demo

airflow: .venv/base
	$(BIN)/python -m demo.serve

test: lint
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/base
	$(BIN)/python -m tests.soak --kills 1000

cluster-test: .venv/dev
	tests/cluster/install.sh "$(CURDIR)/.venv/servers"
	$(BIN)/pytest -m cluster tests/cluster

package-test:
	tests/packaging.sh $(PYTHON)

# Generated code refuses a runtime older than its generator, so this one carries protobuf 5.29.
proto:
	$(PYTHON) -m venv .venv/proto
	.venv/proto/bin/pip install --quiet 'grpcio-tools==1.71.*'
	.venv/proto/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. airflow_pipeplugin/plan/plan.proto

.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/base
	$(INSTALL) --editable '.[dev]'
	touch $@

bench: .venv/dev .venv-peers/ready
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.in_airflow
	$(BIN)/python -m benchmarks.wide
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.analysis
	$(BIN)/python -m benchmarks.scale

.venv-peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

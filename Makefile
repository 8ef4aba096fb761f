BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test lint test-learning test-faults test-install bench docs

setup: $(READY)

$(READY): setup.py constraints.txt scripts/make_venv.sh
	sh scripts/make_venv.sh .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python -m nnabla_gan train stylegan2/fashion

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-learning: setup
	XLA_FLAGS= $(BIN)/pytest -m learning

test-faults: setup
	$(BIN)/pytest -m faults

test-install: setup
	$(BIN)/python scripts/check_install.py $(PYTHONS)

# make bench PEERS=peers/bin/python CHECKOUT=stylegan2-ada-pytorch
bench: setup
	$(BIN)/python -m pip install --quiet --constraint constraints.txt 'gymnasium[mujoco]'
	$(BIN)/python -m benchmarks.compare $(if $(PEERS),--peers $(PEERS)) $(if $(CHECKOUT),--checkout $(CHECKOUT))

docs: setup
	set -e; for script in scripts/write_*.py; do $(BIN)/python $$script; done

BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test lint test-learning bench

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
	$(BIN)/pytest -m learning

bench: setup
	$(BIN)/python benchmarks/stylegan2.py

BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test lint test-learning test-faults test-gpu-compile test-gpu test-install bench bench-accelerate bench-agents bench-gpu docs

setup: $(READY)

$(READY): setup.py constraints.txt scripts/make_venv.sh
	sh scripts/make_venv.sh .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python -m nnabla_gan train stylegan2/demo run.dir=runs/stylegan2/fashion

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

# The plug-in, about 5 GB, gets a folder of its own, so that other commands do not load it.
.venv/cuda: | setup
	$(BIN)/python -m pip install --quiet --target $@ \
		"jax-cuda12-plugin[with-cuda]==$$($(BIN)/python -c 'import jax; print(jax.__version__)')"

test-gpu-compile: .venv/cuda
	PYTHONPATH=.venv/cuda JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 XLA_FLAGS= $(BIN)/pytest -m gpu_compile

test-gpu: .venv/cuda
	PYTHONPATH=$(CURDIR)/.venv/cuda TEST_PLATFORMS=cuda,cpu XLA_FLAGS=--xla_gpu_deterministic_ops=true \
		$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal \
		--ignore tests/nnabla_core/engine/kernels -m 'not (cpu_only or learning or faults or gpu_compile)'

test-install: setup
	$(BIN)/python scripts/check_install.py $(PYTHONS)

# make bench PEERS=peers/bin/python CHECKOUT=stylegan2-ada-pytorch
bench: setup
	$(BIN)/python -m benchmarks.compare $(if $(PEERS),--peers $(PEERS)) $(if $(CHECKOUT),--checkout $(CHECKOUT))

bench-accelerate: setup
	$(BIN)/python -m benchmarks.accelerate

# make bench-agents PEERS=peers/bin/python. It takes about 4 hours.
bench-agents: setup
	mkdir -p runs
	set -e; for seed in 0 1 2; do for env in HalfCheetah-v5 Hopper-v5 Ant-v5 Walker2d-v5 Humanoid-v5; do \
		$(BIN)/python -m benchmarks.returns auto $$env --seed $$seed; \
		$(PEERS) -m benchmarks.returns sbx-narrow $$env --seed $$seed; \
		$(PEERS) -m benchmarks.returns sbx-wide $$env --seed $$seed; \
	done; done > runs/returns.jsonl
	$(BIN)/python -m benchmarks.returns_chart runs/returns.jsonl runs/returns.png

bench-gpu: .venv/cuda
	PYTHONPATH=.venv/cuda $(BIN)/python -m benchmarks.gpu $(if $(PEERS),--peers $(PEERS)) $(if $(CHECKOUT),--checkout $(CHECKOUT))

docs: setup
	set -e; for script in scripts/write_*.py; do $(BIN)/python $$script; done

PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint install benchmark peers gpu

run: install
	$(BIN)/heedmap app

# xdist would run the files with the fewest tests last, and those are the browser's, which are the slowest.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install $(PIP_FLAGS) -r requirements.txt
	touch $@

gpu: install
	HF_HUB_OFFLINE=1 $(BIN)/python -m pytest -n 4 tests/test_gpu.py
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.gpu

benchmark: install peers
	$(BIN)/python -m benchmarks

peers: .venv-peers/.installed .venv-lens/.installed

.venv-lens/.installed:
	$(PYTHON) -m venv .venv-lens
	.venv-lens/bin/pip install torch==2.13.0 transformer-lens==4.5.0
	touch $@

.venv-peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -r benchmarks/peers.txt
	touch $@

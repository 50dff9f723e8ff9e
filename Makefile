PYTHON ?= python$(file < .python-version)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# Python compiles and keeps the modules that are used, which takes far less time than pip's compiling them all.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(PYTHON) -m venv .venv && $(BIN)/pip install --no-compile --constraint envs/pins.txt --editable
INPUTS := pyproject.toml envs/pins.txt .python-version

.PHONY: demo test pytest lint bench pins

demo: .venv/.product
	$(BIN)/slidebag run --resources gpu=1 all

test: .venv/.dev
	$(MAKE) --jobs 2 lint pytest

# Each worker has one core, on which the other's idle threads must not spin.
pytest: .venv/.dev
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint --directory "$$(mktemp -d)"

# On two synthetic slides, or on your own with SLIDES="a.svs b.tif". Options of benchmarks/run.py may follow them.
bench: .venv/.dev
	$(BIN)/python benchmarks/run.py $(SLIDES)

pins: .venv/.dev
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton|setuptools)' > envs/pins.txt

.venv/.product: $(INPUTS)
	$(INSTALL) .
	touch $@

.venv/.dev: $(INPUTS)
	$(INSTALL) '.[dev,corruptions,openvino,transformers]'
	touch .venv/.product $@

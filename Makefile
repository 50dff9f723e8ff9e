PYTHON ?= python$(file < .python-version)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# pip would do this on one core. Some packages ship files that are not meant to compile.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true

.PHONY: demo test pytest lint bench pins

demo: .venv/.product
	$(BIN)/slidebag run --resources gpu=1 all

test: .venv/.dev
	$(MAKE) --jobs 2 lint pytest

pytest: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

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

.venv/.product: pyproject.toml envs/pins.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --constraint envs/pins.txt --editable .
	$(COMPILE)
	touch $@

.venv/.dev: .venv/.product
	$(BIN)/pip install --no-compile --constraint envs/pins.txt --editable '.[dev,corruptions,openvino,transformers]'
	$(COMPILE)
	touch $@

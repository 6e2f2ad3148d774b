PYTHON ?= python3
# In a conda environment made from environment.yml, pass VENV=$CONDA_PREFIX.
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
SCALE ?= book
INSTALLED := $(VENV)/.cwlib-installed
STRICT := -W --keep-going -q

.PHONY: gpu gpu-import experiments book notebooks html test pytest lint install

# It works on a copy, so that the stored outputs, which nbval compares with, stay as they are.
book: $(INSTALLED) ## Execute the chapters and write _build/html/index.html
	rm -rf _build
	mkdir -p _build/source
	cp -R _config.yml _toc.yml CITATION.cff book cwlib _build/source
	python -m cwlib.book.notebooks --into _build/source
	jupyter-book build _build/source --path-output . $(STRICT)

notebooks: $(INSTALLED) ## Store the chapters' outputs for nbval, and write the README's results and the pictures
	python -m cwlib.book.notebooks
	python -m cwlib.book.readme
	python -m cwlib.book.pictures

experiments: $(INSTALLED) ## Every run, or those that start with ONLY; SCALE=paper is full size; DRY=1 lists them
	python -m cwlib.book.run --scale $(SCALE) $(if $(DRY),--dry-run) $(ONLY)

gpu: $(INSTALLED) ## Test, time and train on a GPU, into runs/gpu and the book; ONLY picks parts or jobs
	python -m cwlib.book.gpu $(ONLY)

gpu-import: $(INSTALLED) ## Put the records of another machine's runs/gpu, given as FROM, in the book
	python -m cwlib.book.gpu --import "$(or $(FROM),$(error Give the folder as FROM=...))"

# Sphinx skips unchanged pages, so only a clean build reports every warning.
html: $(INSTALLED)
	rm -rf _build
	jupyter-book build . $(STRICT)

test: lint pytest ## Lint, types, pytest and nbval

# The tests start many processes. They fault in their memory much sooner in huge pages, and should
# not each compile cwlib. Those with two threads share the cores, so none may spin while it waits.
pytest: export OMP_WAIT_POLICY := PASSIVE
pytest: export GLIBC_TUNABLES := glibc.malloc.hugetlb=1
pytest: export PYTHONPATH := $(CURDIR)/tests/startup$(if $(PYTHONPATH),:$(PYTHONPATH))
pytest: export PYTHONDONTWRITEBYTECODE :=
pytest: html
	OMP_NUM_THREADS=1 pytest -n logical --maxprocesses 4 --dist loadgroup

lint: $(INSTALLED)
	ruff check .
	ruff format --check .
	mypy

install: $(INSTALLED)

# PySODMetrics caps NumPy and scikit-image below their first releases for Python 3.15.
# compileall does what pip would, on all cores and without the packages' own tests. Like pip, it
# passes over files that do not compile.
$(INSTALLED): pyproject.toml
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile $(PIP_ARGS) --editable ".[test]"
	$(VENV)/bin/python -m pip install --quiet --no-deps pysodmetrics
	$(VENV)/bin/python -W ignore -m compileall -qq -j 0 -x /tests/ $(VENV)/lib || true
	touch $@

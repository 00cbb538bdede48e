# make all       run every notebook that is out of date; `make papers` runs 01 to 06d, `make 04` only that one
#                Each takes DATA=sales.csv and PARAMS="seed=1", and then writes to output/, or to OUT=directory.
# make quick     ruff and the fast tests; `make test` runs every check
# make lowest    the tests, with each dependency at the oldest version that pyproject.toml allows
# make lab, make app, make bench, make lock

PYTHON ?= python3
BIN := .venv/bin
# As in ranker/boosting.py, for the tests and notebooks that import LightGBM first.
export OMP_WAIT_POLICY ?= passive
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint lock.txt --editable
# A file's tests stay together, as they share fitted models. Notebooks use every core, so they run one by one.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
quoted = '$(subst ','\'',$1)'

NOTEBOOKS := $(sort $(basename $(notdir $(wildcard notebooks/*.ipynb))))
PAPERS := $(filter 01% 02% 03% 04% 05% 06%,$(NOTEBOOKS))
# The part of a notebook's name before the first underscore, which its figures' names also start with.
number = $(firstword $(subst _, ,$1))
NUMBERS := $(foreach name,$(NOTEBOOKS),$(call number,$(name)))

# Only the command line sets these: the same names in the environment may mean something else.
DATA :=
OUT :=
PARAMS :=
ifeq ($(DATA)$(OUT)$(PARAMS),)
  FIGURES := figures
  EXECUTED := notebooks
  STAMPS := .make
else
  FIGURES := $(or $(OUT),output)
  EXECUTED := $(FIGURES)/notebooks
  SETTINGS := $(if $(DATA),data=$(call quoted,$(DATA))) out=$(call quoted,$(FIGURES)) $(PARAMS)
  STAMPS := .make/$(firstword $(shell { echo $(SETTINGS); cat $(call quoted,$(DATA)) 2>&1; } | cksum))
endif
stamps = $(patsubst %,$(STAMPS)/%.done,$1)

# A stamp lists its notebook's outputs with their checksums, and is void once one is gone or replaced.
checksums = cksum $(call quoted,$(FIGURES))/$$(echo $1 | cut -d_ -f1)_* 2>&1
$(shell for name in $(NOTEBOOKS); do \
  $(call checksums,$$name) | cmp -s - $(STAMPS)/$$name.done || rm -f $(STAMPS)/$$name.done; done)

.PHONY: all papers lint quick test lowest lab app bench lock $(NUMBERS)
.NOTPARALLEL:

all: $(call stamps,$(NOTEBOOKS))

papers: $(call stamps,$(PAPERS))

$(foreach name,$(NOTEBOOKS),$(eval $(call number,$(name)): $(call stamps,$(name))))

$(STAMPS)/%.done: notebooks/%.ipynb tools/run_notebook.py .venv/installed
	$(BIN)/python tools/run_notebook.py --shared $< $(call quoted,$(EXECUTED))/$*.ipynb $(SETTINGS)
	@mkdir -p $(@D) && $(call checksums,$*) > $@

$(call stamps,$(NOTEBOOKS)): $(wildcard notebooks/*.csv data/sample_*) \
  $(filter-out lib/basketlab/app/% lib/basketlab/cli/%,$(shell find lib -name '*.py' -o -name '*.html'))

.venv/installed: pyproject.toml lock.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is needed: set PYTHON=")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) '.[notebooks,app,cluster,test]'
	@touch $@

# The tests that need no download, browser, cluster or long fit.
QUICK_TESTS := ingest/test_read_sales.py evaluation/test_metrics.py ranker/test_features.py shop \
  $(addprefix models/test_,contracts.py formulas.py custom_models.py storage.py) \
  lists/test_chain.py lists/test_reference.py app/test_shopping.py project/test_figures.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

quick: lint
	$(PYTEST) -q $(addprefix tests/,$(QUICK_TESTS))

test: lint
	$(BIN)/mypy
	$(PYTEST) -rs
	BASKETLAB_FIGURES=$(call quoted,$(CURDIR))/.make/nbval BASKETLAB_PROGRESS=0 $(BIN)/pytest notebooks \
	  --nbval --nbval-current-env --nbval-sanitize-with tests/nbval.cfg --nbval-cell-timeout 3600

lowest:
	$(PYTHON) -m venv --clear .make/lowest
	grep -oE '"[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > .make/lowest/versions.txt
	.make/lowest/bin/python -m pip install --quiet --disable-pip-version-check \
	  --constraint .make/lowest/versions.txt --editable '.[notebooks,app,cluster,test]'
	NUMBA_CACHE_DIR=.make/lowest/numba .make/lowest/bin/python -m pytest -q $(TESTS)

lab: .venv/installed
	$(BIN)/jupyter lab --ip 127.0.0.1 --allow-root

app: .venv/installed
	$(BIN)/basketlab serve

# implicit, a baseline library, is built from source, and its GPU part does not build under pip.
bench: .venv/installed
	IMPLICIT_DISABLE_CUDA=1 $(INSTALL) '.[bench]'
	$(BIN)/python benchmarks/run.py $(AREAS)

lock: .venv/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile --quiet pyproject.toml --upgrade --all-extras --universal --python-version 3.15 \
	  --no-emit-package pip --no-annotate --custom-compile-command 'make lock' --output-file lock.txt

# Every target sets up what it needs: the environment in .venv, and builds other than the in-place one in build/.
# ARGS goes to pytest, as in `make test ARGS="-k softmax"`.
PYTHON ?= python3
VENV ?= .venv
WORK ?= build
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip install -q
NEWEST_PYTHON ?= 3.15
# Each worker collects all the tests and starts threads of its own, so more than a few gain little.
PARALLEL := -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo build stub test test-full lint test-stubs test-slow test-newest test-arm test-x86 test-avx512 test-bench \
        test-sanitize test-dist clean

demo: build
	$(BIN)/python -m pykernels

test: build
	$(BIN)/python -m pytest -q $(PARALLEL) --small $(ARGS)

test-full: build
	$(BIN)/python -m pytest -q $(PARALLEL) $(ARGS)

test-slow: build
	$(BIN)/python -m pytest -q --slow -m slow $(ARGS)

test-newest:
	tools/test-newest.sh $(WORK)/newest $(NEWEST_PYTHON) $(ARGS)

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	PATH=$(BIN):$$PATH cython-lint $$(find pykernels -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy

stub: build
	$(BIN)/python tools/write-stub.py

test-stubs: build $(VENV)/.extra-lint
	$(BIN)/python tools/write-stub.py --check
	$(BIN)/python -m mypy.stubtest pykernels --mypy-config-file pyproject.toml --allowlist tools/stubtest-allowlist.txt \
	    --ignore-missing-stub
	$(BIN)/mypy tests/typed_use.py

test-arm: $(VENV)/.build
	PYTHON=$(BIN)/python tools/test-emulated.sh $(WORK)/emulated $(ARGS)

test-x86: build
	PYTHON=$(BIN)/python tools/test-dispatch.sh $(ARGS)

test-avx512: $(VENV)/.installed
	PYTHON=$(BIN)/python tools/test-simde.sh $(WORK)/simde $(ARGS)

# Only that the benchmarks run: no time is asserted.
test-bench: build $(VENV)/.extra-bench $(VENV)/.extra-examples
	$(BIN)/python -m pytest -q --bench --download -m bench $(ARGS)

test-sanitize: $(VENV)/.installed
	PYTHON=$(BIN)/python tools/test-sanitized.sh $(WORK)/sanitized $(ARGS)

test-dist: $(VENV)/.build
	PYTHON=$(BIN)/python tools/test-dist.sh

# Compiles what changed.
build: $(VENV)/.installed
	$(BIN)/python setup.py -q build_ext --inplace

$(VENV)/.installed: $(VENV)/.build
	@echo "Building pykernels, which takes a few minutes the first time."
	$(PIP) --no-build-isolation -e '.[test]'
	touch $@

# Installs what an extra in pyproject.toml lists, without building the package.
$(VENV)/.extra-%: $(VENV)/.build
	$(PIP) $(call listed,['project']['optional-dependencies']['$*'])
	touch $@

$(VENV)/.build: pyproject.toml
	test -e $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) $(call listed,['build-system']['requires'])
	touch $@

listed = $$($(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))$1)")

clean:
	rm -rf build dist *.egg-info pykernels/*/*.so

# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := setup.py $(wildcard src/gaussx/*.pyx src/gaussx/_kernel_parts/*/* src/gaussx/_native/*.p[xy][dx] src/gaussx/_native/*.h)

.PHONY: demo test test-baseline bench bench-full docs lint sanitize sanitize-threads wheels check-wheels clean

demo: $(VENV)/.built $(VENV)/.group-demo
	$(BIN)/python examples/demo.py

# tests/core measures latencies, so it runs alone.
PARALLEL_TESTS := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4
test: $(VENV)/.built $(VENV)/.group-test
	$(PARALLEL_TESTS) --ignore tests/core
	$(BIN)/python -m pytest -q tests/core

# Each instruction set rounds differently, and no test of a fit may depend on that.
test-baseline: $(VENV)/.built $(VENV)/.group-test
	GAUSSX_SIMD=baseline $(PARALLEL_TESTS) tests/estimators tests/em

lint: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(filter %.pyx %.pxd %.pxi,$(KERNELS))
	$(BIN)/mypy

docs: $(VENV)/.group-docs
	$(BIN)/mkdocs build --strict

# These variables would hold the peers to a slow BLAS kernel. ONLY="name ..." selects groups or cases.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks
bench: $(VENV)/.built $(VENV)/.group-bench
	$(BENCH) $(ONLY)

bench-full: $(VENV)/.built $(VENV)/.group-bench
	$(BENCH) --full $(ONLY)

# The kernels' and the EM layer's tests under AddressSanitizer and UndefinedBehaviorSanitizer (GCC on Linux).
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: $(VENV)/.built $(VENV)/.group-build $(VENV)/.group-test
	CFLAGS="$(SANITIZERS)" LDFLAGS="$(SANITIZERS)" $(BIN)/python setup.py -q \
		build --build-base build/sanitize --build-lib build/sanitize/lib
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=build/sanitize/lib \
		$(BIN)/python -m pytest -q --capture=sys tests/kernels tests/em

# The thread pool's tests under ThreadSanitizer, which supports neither fork nor random addresses.
sanitize-threads: $(VENV)/.built $(VENV)/.group-build $(VENV)/.group-test
	GAUSSX_BUILD=baseline CFLAGS="-fsanitize=thread" LDFLAGS="-fsanitize=thread" $(BIN)/python setup.py -q \
		build --build-base build/sanitize-threads --build-lib build/sanitize-threads/lib
	OPENBLAS_NUM_THREADS=1 TSAN_OPTIONS=halt_on_error=1:suppressions=tools/tsan.supp \
		PYTHONPATH=build/sanitize-threads/lib \
		setarch --addr-no-randomize env LD_PRELOAD="$$($(CC) -print-file-name=libtsan.so)" \
		$(BIN)/python -m pytest -q --capture=sys tests/em/test_search.py tests/core/test_threads.py \
		-k "(search or thread) and not (fork or interrupt or exit or can_start or precedence or instruction_set)"

# docs/installation.md describes these two. ONLY="name ..." selects some of the targets or checks.
wheels: $(VENV)/.group-wheels
	$(BIN)/python tools/build_wheels.py $(ONLY)

check-wheels: $(VENV)/.group-wheels
	$(BIN)/python tools/check_wheels.py $(ONLY)

clean:
	rm -rf $(VENV) build dist site wheelhouse src/*.egg-info src/gaussx/*.so src/gaussx/_native/*.so

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	touch $@

$(VENV)/.group-%: pyproject.toml $(VENV)/.pip
	$(BIN)/python -m pip install -q --group $*
	touch $@

$(VENV)/.built: pyproject.toml $(KERNELS) $(VENV)/.pip
	$(BIN)/python -m pip install -q --editable .
	touch $@

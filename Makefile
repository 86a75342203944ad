# Each target makes its own virtual environment, and needs only Python 3.11 or later.
PYTHON ?= python3
FUZZ_SECONDS ?= 120

.PHONY: demo core test test-numpy test-python-core test-wheel test-oldest api lint fuzz fuzz-programs race test-opencl test-gpu race-gpu
.PHONY: test-arm test-windows test-oclgrind check-cuda
.DELETE_ON_ERROR:

demo: .venv-demo/ready
	.venv-demo/bin/ndfuse demo

# Compiles what has changed in the hot core. Without a C compiler that fails, and the core runs as Python.
core: .venv-test/ready
	-.venv-test/bin/python tools/compile_core.py

test: core
	.venv-test/bin/pytest --numprocesses=auto $(ARGS)

# The tests that ship with the installed NumPy, pointed at ndfuse.
test-numpy: core
	.venv-test/bin/python tools/numpy_tests.py $(ARGS)

CORE_TESTS = tests/arrays tests/numpy_functions tests/runtime tests/transforms/test_gradients*.py
test-python-core: .venv-test/ready
	NDFUSE_COMPILED_CORE=0 .venv-test/bin/pytest --numprocesses=auto $(CORE_TESTS) $(ARGS)

# Runs the demo too, from a wheel and from a git URL, so it can stand in for `make demo`.
test-wheel:
	$(PYTHON) tools/check_install.py

test-oldest: .venv-oldest/ready
	.venv-oldest/bin/pytest --numprocesses=auto $(ARGS)

# After a change to a public name, signature or docstring.
api: .venv-test/ready
	.venv-test/bin/python tools/api.py

lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports
	.venv-lint/bin/python tools/import_cycles.py

fuzz: .venv-fuzz/ready
	for target in $(filter-out fuzz/programs.py,$(wildcard fuzz/*.py)); do \
		.venv-fuzz/bin/python $$target -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=.venv-fuzz/ || exit; \
	done

fuzz-programs: .venv-test/ready
	.venv-test/bin/python fuzz/programs.py --seconds=$(FUZZ_SECONDS) $(ARGS)

race: .venv-race/ready
	.venv-race/bin/python benchmarks/race.py $(ARGS)
	.venv-race/bin/python benchmarks/report.py

test-opencl: .venv-test/ready
	NDFUSE_DEVICE=opencl .venv-test/bin/pytest --numprocesses=auto @tests/opencl_sample.txt $(ARGS)

# The next three need Debian on x86-64, and root if a package is missing. SAMPLE names other tests for the emulators.
SAMPLE ?= @tests/emulated_sample.txt

test-arm: .venv-arm/python
	$< -m pytest $(SAMPLE) $(ARGS)

test-windows: .venv-windows/python
	$< -m pytest $(SAMPLE) $(ARGS)

test-oclgrind: .venv-test/ready
	tools/debian_packages.sh oclgrind
	OCL_ICD_VENDORS=/usr/lib/oclgrind/liboclgrind-rt-icd.so OCLGRIND_DATA_RACES=1 NDFUSE_DEVICE=opencl \
		.venv-test/bin/pytest tests/backends/test_schedules.py $(ARGS)

# Checks a CUDA machine within eight minutes, with the Python at hand, which needs CuPy and pytest.
check-cuda:
	$(PYTHON) tools/check_cuda.py $(ARGS)

# These two need an NVIDIA GPU.
test-gpu: .venv-test-gpu/ready
	NDFUSE_DEVICE=cuda .venv-test-gpu/bin/pytest --numprocesses=auto --maxprocesses=8 $(ARGS)

race-gpu: .venv-race-gpu/ready
	.venv-race-gpu/bin/python benchmarks/gpu_race.py $(ARGS)

EXTRAS_test = [test]
EXTRAS_test-gpu = [test,cuda]
EXTRAS_race-gpu = [race-gpu]
EXTRAS_fuzz = [fuzz]
EXTRAS_lint = [lint]
EXTRAS_race = [race]

.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".$(EXTRAS_$*)"
	$(@D)/bin/python -m compileall -q src
	touch $@

.venv-arm/python .venv-windows/python: .venv-%/python: tools/%_python.sh tools/foreign_wheels.sh pyproject.toml
	PYTHON=$(PYTHON) $< $(@D)

# The lowest version of each dependency that pyproject.toml admits. PyTorch has one, which pip finds as for `make test`.
.venv-oldest/ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile uv $$(grep -om1 'torch==[0-9.]*' $<)
	$(@D)/bin/uv pip install --quiet --python $(@D) --resolution lowest-direct --editable ".[test]"
	touch $@

# Each command installs what it lacks, on Debian 12 or Ubuntu 24.04. The build itself is in CMakeLists.txt.
BUILD ?= build
CMAKE_FLAGS ?=
# Options for bench/run.py, such as --device cuda, or for bench/regret.py.
BENCH_FLAGS ?=

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: build demo python wheel test test-gpu test-networks test-threads test-tvm test-tvm-quick lint bench bench-python bench-regret \
        fuzz similarity generation bench-networks bench-gpu-networks test-gpu-tools test-sanitizers \
        test-sanitizers-quick clean configure configure-python configure-sanitizers

# So that the build folders beside $(BUILD), such as the wheel's, find its objects in the cache.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

build: configure
	@cmake --build $(BUILD)

demo: configure
	@cmake --build $(BUILD) --target vmrun vmcompile
	@scripts/demo.sh $(BUILD)

# The Python package, for PYTHONPATH=$(BUILD)/python.
python: configure-python
	@cmake --build $(BUILD) --target weft_native

# Examples that fetch their models from Hugging Face. ARGS is for their command lines.
similarity: python
	@scripts/install_python_packages.sh tests/onnx/requirements.txt
	@PYTHONPATH=$(BUILD)/python .venv/bin/python examples/python/sentence_similarity.py $(ARGS)

generation: python
	@scripts/install_python_packages.sh bench/requirements-networks.txt
	@PYTHONPATH=$(BUILD)/python .venv/bin/python examples/python/text_generation.py $(ARGS)

wheel: configure-python
	@.venv/bin/pip wheel --no-deps --wheel-dir dist --config-settings build-dir=$(BUILD)-wheel .

# In test-gpu, a missing GPU fails the tests that it would skip.
test-gpu: export WEFT_REQUIRE_GPU := 1
test test-gpu: configure-python
	@cmake --build $(BUILD)
	@scripts/install_packages.sh dpkg-dev file gdb git locales pkgconf
	@for file in $(patsubst %,tests/%/requirements.txt,tvm python onnx); do scripts/install_python_packages.sh $$file || exit; done
	@scripts/run_all_tests.sh $(BUILD)

# The GPU's tests under compute-sanitizer, and then saved files from their PTX alone. Racecheck fails with
# an internal error when several threads launch at once, so it leaves out those tests.
test-gpu-tools: export WEFT_REQUIRE_GPU := 1
test-gpu-tools: build
	@for tool in memcheck racecheck; do \
	  WEFT_TEST_WRAPPER="compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no" \
	    scripts/run_tests.sh $(BUILD) --gtest_filter="*RealGpu*-*Endurance*:*HugeTensors*$$untracked" || exit; \
	  untracked=':*OnThreads*:*OnEachThread*'; done
	@CUDA_FORCE_PTX_JIT=1 scripts/run_tests.sh $(BUILD) --gtest_filter='*SavedFile*RealGpu*'

# Published networks from both of PyTorch's exporters, on the device that WEFT_DEVICE names. They take 8 GB of disk.
test-networks: python
	@cmake --build $(BUILD) --target vmrun vmcompile
	@for file in tests/onnx/requirements.txt bench/requirements-networks.txt; do scripts/install_python_packages.sh $$file || exit; done
	@WEFT_BUILD=$(BUILD) PYTHONPATH=$(BUILD)/python .venv/bin/python -m pytest -q tests/onnx/test_networks.py --networks

# GCC's sanitizers need addresses that are not randomised.
FIXED_ADDRESSES = $$(setarch -R true 2>/dev/null && echo setarch -R)

# bench/traffic.cpp, on a runtime-only build under ThreadSanitizer.
test-threads: configure
	@cmake --build $(BUILD) --target vmcompile
	@cmake -S . -B $(BUILD)-tsan -G Ninja -DWEFT_BUILD_COMPILER=OFF -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=thread" --log-level=WARNING
	@cmake --build $(BUILD)-tsan --target weft_traffic
	@$(BUILD)/bin/vmcompile bench/programs/service.py --target cpu -o $(BUILD)-tsan/service.weft
	@$(FIXED_ADDRESSES) $(BUILD)-tsan/bin/weft_traffic $(BUILD)-tsan/service.weft

# The unit tests under both sanitizers, without the sweeps and large programs. Leaks are counted by the tests of faults.
LONG_TESTS := *RealGpu* *Endurance.* *HugeTensors.* *RandomPrograms.* *StageRules.Agree* Examples.* WholePipeline.* \
              Soundness.* *Bundle* *TensorCores.* *Nests.Long* *Nests.Many* *Nests.Histograms* \
              $(patsubst %,*%.*InterpretedGpu*,StageRules Nests Arena Chain Operators NumericRules KernelLanguage Regressions)
test-sanitizers-quick: configure
	@cmake --build $(BUILD) --target weft_sanitized_tests
	@ulimit -s 65536 && ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0 WEFT_TEST_PROGRAM=weft_sanitized_tests \
	  WEFT_TEST_WRAPPER="$(FIXED_ADDRESSES)" scripts/run_tests.sh $(BUILD) --gtest_filter="-$$(echo '$(LONG_TESTS)' | tr ' ' :)"

# The whole GoogleTest suite under AddressSanitizer, whose stack frames are large, and UBSan.
test-sanitizers: configure-sanitizers
	@cmake --build $(BUILD)-fuzz --target weft_tests
	@ulimit -s 65536 && scripts/run_tests.sh $(BUILD)-fuzz

FUZZ_TARGETS ?= executable tensors onnx script
FUZZ_SECONDS ?= 60
fuzz: configure-sanitizers
	@scripts/install_python_packages.sh tests/onnx/requirements.txt
	@cmake --build $(BUILD) --target vmcompile
	@cmake --build $(BUILD)-fuzz --target $(FUZZ_TARGETS:%=fuzz_%)
	@.venv/bin/python fuzz/seeds.py $(BUILD)/bin/vmcompile $(BUILD)-fuzz/corpus
	@cd $(BUILD)-fuzz && for target in $(FUZZ_TARGETS); do \
	  bin/fuzz_$$target corpus/$$target -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_final_stats=1 || exit; done

# Real TVM as the judge, on the device that WEFT_DEVICE names. The quick part has one case for each operator.
test-tvm: TVM_REQUIREMENTS := tests/tvm/requirements-networks.txt
test-tvm-quick: TVM_FLAGS := --quick
test-tvm test-tvm-quick: configure
	@cmake --build $(BUILD) --target vmrun
	@for file in tests/tvm/requirements.txt $(TVM_REQUIREMENTS); do scripts/install_python_packages.sh $$file || exit; done
	@WEFT_VMRUN=$(BUILD)/bin/vmrun .venv/bin/python -m pytest -q -p no:cacheprovider tests/tvm $(TVM_FLAGS)

# `make lint FILES="a.cpp b.py"` checks only those.
lint: configure-python
	@scripts/install_packages.sh clang-format-19 clangd-19 clang-tidy-19 shellcheck
	@scripts/install_python_packages.sh scripts/lint-requirements.txt
	@cmake --build $(BUILD) --target weft_schema
	@scripts/lint.sh $(BUILD) $(FILES)

bench: configure
	@cmake --build $(BUILD) --target vmrun vmcompile weft_bench launch_bench
	@scripts/install_python_packages.sh bench/requirements.txt
	@.venv/bin/python bench/run.py --build $(BUILD) $(BENCH_FLAGS)

# The cost of a small call from Python, beside NumPy, TVM and PyTorch.
bench-python: python
	@scripts/install_python_packages.sh bench/requirements.txt
	@PYTHONPATH=$(BUILD)/python .venv/bin/python bench/from_python.py

# Whole models beside ONNX Runtime, and what it takes to compile and start one.
bench-networks: python
	@cmake --build $(BUILD) --target vmrun vmcompile
	@scripts/install_python_packages.sh bench/requirements-networks.txt
	@PYTHONPATH=$(BUILD)/python .venv/bin/python bench/whole_models.py --build $(BUILD) $(BENCH_FLAGS)

bench-gpu-networks: python
	@scripts/install_python_packages.sh bench/requirements-networks.txt
	@PYTHONPATH=$(BUILD)/python .venv/bin/python bench/gpu_models.py $(BENCH_FLAGS)

# How near --device auto comes to the better device. It needs a GPU.
bench-regret: configure
	@cmake --build $(BUILD) --target vmrun vmcompile weft_regret_timer weft_choice_bench
	@scripts/install_python_packages.sh bench/requirements.txt
	@.venv/bin/python bench/regret.py --build $(BUILD) $(BENCH_FLAGS)

clean:
	rm -rf $(BUILD) $(BUILD)-fuzz $(BUILD)-tsan $(BUILD)-wheel dist

PACKAGES := g++ cmake ninja-build ccache mold llvm-19-dev libflatbuffers-dev flatbuffers-compiler libfmt-dev \
            libcli11-dev nlohmann-json3-dev libxxhash-dev libzstd-dev zlib1g-dev libprotozero-dev libgtest-dev libgmock-dev

# Once a build folder exists, Ninja reruns CMake when it must.
configure:
	@scripts/install_packages.sh $(PACKAGES)
	@if [ ! -f $(BUILD)/build.ninja ] || [ -n '$(CMAKE_FLAGS)' ]; then cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS); fi

configure-python: configure
	@scripts/install_packages.sh python3-dev
	@scripts/install_python_packages.sh python/requirements.txt
	@grep -qx WEFT_BUILD_PYTHON:BOOL=ON $(BUILD)/CMakeCache.txt || \
	  cmake -S . -B $(BUILD) -DWEFT_BUILD_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/.venv/bin/python

configure-sanitizers: configure
	@scripts/install_packages.sh clang-19 libclang-rt-19-dev
	@cmake -S . -B $(BUILD)-fuzz -G Ninja -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all" \
	  --log-level=WARNING

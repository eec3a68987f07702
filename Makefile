# The usual jobs, in front of CMakePresets.json.

PREFIX ?= /usr/local

ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CMAKE_CUDA_COMPILER_LAUNCHER ?= ccache
endif

PRODUCT_ONLY = -DNIGHTGLASS_TESTS=OFF -DNIGHTGLASS_PYTHON=OFF -DNIGHTGLASS_CUDA_FOR_CHECKS=OFF
# Other compilers have other false alarms, so warnings are errors only with that of CI.
WERROR = $(if $(filter 12,$(shell $(CXX) -dumpversion)),ON,OFF)
# Without a card to run them on, the kernels need not be compiled for every kind.
EVERYTHING = -DNIGHTGLASS_TESTS=ON -DNIGHTGLASS_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python" \
  -DNIGHTGLASS_WERROR=$(WERROR) -DNIGHTGLASS_CUDA_FOR_CHECKS=$(if $(shell command -v nvidia-smi),OFF,ON)

# The sanitizers of GCC 12 cannot start under the wider address randomisation of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

.PHONY: all demo install wheel test test-release test-asan test-tsan test-arm test-windows fuzz lint format clean
.PHONY: test-asan-programs test-asan-commands configure build-release build-asan build-tsan build-packages test-packages

all: build-packages
	cmake --preset release $(PRODUCT_ONLY)
	cmake --build --preset release

demo: build-packages
	cmake --preset release $(PRODUCT_ONLY)
	cmake --build --preset release --target nightglass_command
	build/bin/nightglass detect demo --draw build/demo

install: all
	cmake --install build --prefix "$(PREFIX)"

wheel:
	scripts/wheel

# Tests keep only one core busy, so the next build or the linters take what is left. Those give way to the tests, some of
# which watch a clock.
test: build-release
	$(MAKE) --jobs=2 --output-sync=target --old-file=build-release --old-file=configure test-release test-asan test-tsan lint

configure: .venv/installed test-packages
	cmake --preset release $(EVERYTHING)

build-release: configure
	cmake --build --preset release

build-asan build-tsan: build-%: test-packages
	cmake --preset $*
	nice -n 19 cmake --build --preset $*

test-release: build-release
	ctest --preset release
	.venv/bin/pytest

test-asan: test-asan-programs test-asan-commands

# What is left out here would take minutes, and reaches little that the shorter cases do not. The release build runs it.
test-asan-programs: build-asan
	GTEST_FILTER='-Devices/*_SCALAR:Devices/*_EMU128:Devices/*_SSE4:Multipliers/*SCALAR*:Multipliers/*EMU128*:Multipliers/*SSE4*:Gradients/*reference*' $(FIXED_ADDRESSES) ctest --preset asan

test-asan-commands: build-asan .venv/installed
	NIGHTGLASS_BIN=build/asan/bin/nightglass $(FIXED_ADDRESSES) .venv/bin/pytest \
	  tests/cli tests/compat/test_darknet_*.py tests/inputs tests/serve --ignore tests/serve/test_page.py \
	  -k 'not (it_learns_and_leaves or killed_at_random or a_killed_rank or a_real_video)'

test-tsan: build-tsan
	$(FIXED_ADDRESSES) ctest --preset tsan

test-arm:
	scripts/test-arm

test-windows: .venv/installed
	scripts/test-windows

fuzz: .venv/installed
	scripts/fuzz

lint: configure
	nice -n 19 scripts/lint

format: .venv/installed test-packages
	scripts/lint --format

clean:
	rm -rf build

build-packages:
	@scripts/install-packages build

test-packages:
	@scripts/install-packages test

.venv/installed: scripts/requirements.txt | test-packages
	python3 -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

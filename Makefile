# The usual jobs, in front of CMakePresets.json.

PREFIX ?= /usr/local
# `all` compiles the CUDA kernels for other machines' cards too.
CARDS ?= own

ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CMAKE_CUDA_COMPILER_LAUNCHER ?= ccache
endif

PRODUCT_ONLY = -DNIGHTGLASS_TESTS=OFF -DNIGHTGLASS_PYTHON=OFF -DNIGHTGLASS_CUDA_FOR_CHECKS=OFF \
  -DNIGHTGLASS_CUDA_OWN_CARDS=$(if $(filter all,$(CARDS)),OFF,ON)
# Other compilers have other false alarms, so warnings are errors only with that of CI.
WERROR = $(if $(filter 12,$(shell $(CXX) -dumpversion)),ON,OFF)
# Without a card to run them on, the kernels need not be compiled for every kind.
EVERYTHING = -DNIGHTGLASS_TESTS=ON -DNIGHTGLASS_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python" \
  -DNIGHTGLASS_WERROR=$(WERROR) -DNIGHTGLASS_CUDA_OWN_CARDS=OFF -DNIGHTGLASS_CUDA_FOR_CHECKS=$(if $(shell command -v nvidia-smi),OFF,ON)

# Clang compiles for the sanitizers in half of GCC's time. Only on Debian does install-packages bring it.
SANITIZING_TOOLS = $(if $(shell grep -sx ID=debian /etc/os-release),CXX=clang++-22 LDFLAGS=-fuse-ld=lld)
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

# A test keeps only one core busy, so builds and the linters take what is left. Those give way to the tests, some of which
# watch a clock. The longest chain starts first.
test: build-release
	$(MAKE) --jobs=3 --output-sync=target --old-file=build-release --old-file=configure \
	  test-asan-commands test-release test-tsan lint test-asan-programs

configure: .venv/installed test-packages
	cmake --preset release $(EVERYTHING)

build-release: configure
	cmake --build --preset release

build-asan build-tsan: build-%: test-packages
	$(SANITIZING_TOOLS) cmake --preset $*
	nice -n $(if $(filter asan,$*),10,19) cmake --build --preset $*

test-release: build-release
	ctest --preset release
	.venv/bin/pytest

test-asan: test-asan-programs test-asan-commands

# What is left out here would take minutes, and reaches little that the shorter cases do not. The release build runs it.
test-asan-programs: build-asan
	GTEST_FILTER='-Devices/*_SCALAR:Devices/*_EMU128:Devices/*_SSE4:Multipliers/*SCALAR*:Multipliers/*EMU128*:Multipliers/*SSE4*:Gradients/*reference*' $(FIXED_ADDRESSES) ctest --preset asan

# Likewise. The command takes the messy files through the same calls as the C++ client.
test-asan-commands: build-asan .venv/installed
	NIGHTGLASS_BIN=build/asan/bin/nightglass $(FIXED_ADDRESSES) .venv/bin/pytest \
	  tests/cli tests/compat/test_darknet_*.py tests/inputs tests/serve --ignore tests/serve/test_page.py \
	  -k 'not (it_learns_and_leaves or killed_at_random or a_killed_rank or a_real_video or Cpp- or (past_the_limit and (lines or names)))'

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
	.venv/bin/pip install --quiet --no-compile --disable-pip-version-check --requirement $<
	touch $@

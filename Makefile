# The usual jobs, in front of CMakePresets.json.

PREFIX ?= /usr/local

ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CMAKE_CUDA_COMPILER_LAUNCHER ?= ccache
endif

PRODUCT_ONLY = -DNIGHTGLASS_TESTS=OFF -DNIGHTGLASS_PYTHON=OFF
EVERYTHING = -DNIGHTGLASS_TESTS=ON -DNIGHTGLASS_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"

# The sanitizers of GCC 12 cannot start under the wider address randomisation of newer kernels.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

.PHONY: all demo install test test-release test-asan test-tsan lint format clean build-packages test-packages
# Ninja and the linters use every core by themselves.
.NOTPARALLEL:

all: build-packages
	cmake --preset release $(PRODUCT_ONLY)
	cmake --build --preset release

demo: build-packages
	cmake --preset release $(PRODUCT_ONLY)
	cmake --build --preset release --target nightglass_command
	build/bin/nightglass detect demo --draw build/demo

install: all
	cmake --install build --prefix "$(PREFIX)"

test: test-release test-asan test-tsan lint

test-release: .venv/installed test-packages
	cmake --preset release $(EVERYTHING) -DNIGHTGLASS_WERROR=ON
	cmake --build --preset release
	ctest --preset release
	.venv/bin/pytest

test-asan: .venv/installed test-packages
	cmake --preset asan
	cmake --build --preset asan
	$(FIXED_ADDRESSES) ctest --preset asan --parallel $$(nproc)
	NIGHTGLASS_BIN=build/asan/bin/nightglass $(FIXED_ADDRESSES) .venv/bin/pytest tests/cli

test-tsan: test-packages
	cmake --preset tsan
	cmake --build --preset tsan
	$(FIXED_ADDRESSES) ctest --preset tsan

lint: .venv/installed test-packages
	cmake --preset release $(EVERYTHING)
	scripts/lint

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

"""The environment of every test, and of every program that one starts: off the network, and out of the user's cache."""

import os
import tempfile
from pathlib import Path

import pytest

pytest_plugins = ["browser"]

_scratch = tempfile.TemporaryDirectory(prefix="nightglass-tests-")

for _name in list(os.environ):
    if _name.lower().endswith("_proxy") or _name == "NIGHTGLASS_MODELS":
        del os.environ[_name]
os.environ["NIGHTGLASS_CACHE"] = f"{_scratch.name}/cache"
os.environ["NIGHTGLASS_MIRROR"] = f"file://{_scratch.name}/empty-mirror"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A sanitizer's own exit status is 1, which would pass for an expected failure.
os.environ["UBSAN_OPTIONS"] = os.environ["TSAN_OPTIONS"] = "exitcode=99"
# PoCL, which MPI loads too, gives its thread a signal stack, and AddressSanitizer would unmap that as its own.
# Frames kept after their return would add a sixth to the time. The test programs have that check.
os.environ["ASAN_OPTIONS"] = "exitcode=99:use_sigaltstack=0:detect_stack_use_after_return=0"
if "NIGHTGLASS_BIN" in os.environ:
    # UCX, which MPICH loads, writes a jump over the start of mmap. A sanitizer's mmap is too short for that.
    os.environ["UCX_MEM_MMAP_HOOK_MODE"] = "none"


@pytest.fixture(scope="session", autouse=True)
def no_download_by_accident():
    """Tests of downloads have caches and mirrors of their own."""
    yield
    assert list(Path(_scratch.name).glob("cache/models/*")) == []


def pytest_unconfigure():
    _scratch.cleanup()

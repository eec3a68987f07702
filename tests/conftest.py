"""Keeps every test, and every program that one starts, off the network and out of the user's cache."""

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


@pytest.fixture(scope="session", autouse=True)
def no_download_by_accident():
    """Tests of downloads have caches and mirrors of their own."""
    yield
    assert list(Path(_scratch.name).glob("cache/models/*")) == []


def pytest_unconfigure():
    _scratch.cleanup()

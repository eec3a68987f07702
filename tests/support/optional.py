"""Skips a test whose optional part is absent. CI installs them all, so there the test fails."""

import os
import shutil

import pytest

REQUIRED = bool(os.environ.get("NIGHTGLASS_REQUIRE_OPTIONAL"))


def absent(reason):
    if REQUIRED:
        pytest.fail(f"{reason}, and NIGHTGLASS_REQUIRE_OPTIONAL is set", pytrace=False)
    pytest.skip(reason)


def needs(program):
    """A mark."""
    skips = not REQUIRED and not shutil.which(program)
    return pytest.mark.skipif(skips, reason=f"the {program} program is not installed")

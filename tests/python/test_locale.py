"""The library in a program that has set a locale. Turkish has a decimal comma, and an I whose small form is not i."""

import shutil
import subprocess
import textwrap

import optional
import pytest
from samples import has_device, run_script

START = """
import locale
import nightglass as ng
from samples import CLEAN, MESSY, PICTURE, assert_found, load

locale.setlocale(locale.LC_ALL, "tr_TR.UTF-8")
assert locale.localeconv()["decimal_point"] == ","
"""


@pytest.fixture(scope="module")
def locales(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    command = ["localedef", "-i", "tr_TR", "-f", "UTF-8", folder / "tr_TR.UTF-8"]
    if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode != 0:
        optional.absent("needs the package locales")
    return folder


@pytest.fixture
def run_in_turkish(locales, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCPATH", str(locales))
    return lambda source: run_script(START + textwrap.dedent(source), tmp_path)


def test_opencl_builds_its_programs(run_in_turkish):
    if not has_device("opencl"):
        optional.absent("no OpenCL device")
    run_in_turkish('assert_found(load(device="opencl").detect(PICTURE), CLEAN)')

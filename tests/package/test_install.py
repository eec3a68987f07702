"""`cmake --install`, and a separate project built against what it leaves."""

import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PICTURE = ROOT / "models/demo/demo.jpg"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation, as packagers do."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build", "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "a prefix")


def test_a_project_builds_against_the_library_and_finds_what_the_command_does(prefix, tmp_path):
    run("cmake", "-S", Path(__file__).parent / "app", "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)

    line = json.loads(run(prefix / "bin/nightglass", "detect", "demo", PICTURE, "--device", "cpu", "--json"))
    assert line["detections"]
    assert run(tmp_path / "app", PICTURE).splitlines() == [found["name"] for found in line["detections"]]
    assert run(tmp_path / "app", "absent.jpg").startswith("InputError: absent.jpg")


def test_the_library_exports_only_its_own_names(prefix):
    (library,) = prefix.glob("lib*/libnightglass.so")
    names = [line.split(maxsplit=2)[2] for line in run("nm", "-DC", "--defined-only", library).splitlines()]
    assert "nightglass::version[abi:cxx11]()" in names
    assert [name for name in names if not name.rpartition(" for ")[2].startswith("nightglass::")] == []


def test_the_licences_are_installed(prefix):
    names = {path.name for path in (prefix / "share/doc/nightglass/licenses").iterdir()}
    assert names >= {"LICENSE", "NOTICES.md", "bccd.txt"}

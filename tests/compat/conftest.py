import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Darknet works in the current folder, so each test gets a copy of the examples to work in."""
    messy = Path(__file__).resolve().parents[1] / "data/messy"
    monkeypatch.chdir(shutil.copytree(messy, tmp_path / "messy", copy_function=shutil.copyfile))
    monkeypatch.setenv("NIGHTGLASS_DEVICE", "cpu")

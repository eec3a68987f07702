"""The small detector of tests/data/messy, what it finds, and a way to run programs that use the package."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import nightglass as ng

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
MESSY = DATA / "messy"
IMAGES = MESSY / "images"
PICTURE = IMAGES / "clean.png"

# Darknet's results for the clean files: name, score, and left, top, width, height.
CLEAN = [("blue disc", 1.0, (82, 38, 34, 34)), ("red square", 0.996, (11, 50, 30, 29))]


def load(cfg="clean.cfg", weights="clean.weights", names="clean.names", device="cpu", **options):
    return ng.load(MESSY / "cfg" / cfg, MESSY / "weights" / weights, MESSY / "names" / names, device, **options)


def rgb():
    with PIL.Image.open(PICTURE) as image:
        return np.array(image.convert("RGB"))


def varied_images(count):
    """Of different sizes, and with different results."""
    pixels = rgb()
    return [np.roll(pixels, 3 * i, axis=1)[i % 7 :, i % 5 :].copy() for i in range(count)]


def assert_found(found, expected, pixels=1.0, confidence=0.01):
    """The defaults allow for Darknet's rounding of what it prints."""
    found = sorted(found, key=lambda detection: detection.name)
    assert [detection.name for detection in found] == [name for name, _, _ in expected]
    for detection, (_, score, box) in zip(found, expected, strict=True):
        assert detection.score == pytest.approx(score, abs=confidence)
        assert detection.box == pytest.approx(box, abs=pixels)


def start_python(*arguments, cwd=None):
    """Runs a new interpreter that can import the package under test, and this module."""
    folders = [Path(ng.__file__).parents[1], Path(__file__).parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment, timeout=180)


def run_script(source, folder, *arguments):
    """The script must succeed and write nothing to standard error. It is a file, since spawned children import it."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(source))
    # Python 3.12 warns of every fork in a process with threads.
    done = start_python("-W", "ignore:This process:DeprecationWarning", script, *arguments, cwd=folder)
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}\n{done.stderr}"
    return done.stdout


def has_device(kind):
    return any(device.id.startswith(kind) and not device.problem for device in ng.devices())


def has_cuda():
    return has_device("cuda")


def require_cuda():
    if not has_cuda():
        pytest.skip("no CUDA device")


class OnlyDLPack:
    """An array of some library that we know nothing about."""

    def __init__(self, array, device=None):
        self.array = array
        self.device = device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device or self.array.__dlpack_device__()

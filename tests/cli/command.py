"""Runs the built command, and knows what the small detector in tests/data/messy finds."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("NIGHTGLASS_BIN", ROOT / "build/bin/nightglass")).resolve()
DATA = ROOT / "tests/data"
MESSY = DATA / "messy"
PICTURE = MESSY / "images/clean.png"

# Darknet's results for the clean files: name, score, and left, top, width, height.
CLEAN = [("blue disc", 1.0, (82, 38, 34, 34)), ("red square", 0.996, (11, 50, 30, 29))]

ENVIRONMENT = dict(os.environ)


def library_path_with(folder):
    """A value for LD_LIBRARY_PATH, in which `folder` hides libraries of the same names and no others."""
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line, parse_constant=refuse_constant) for line in self.out.splitlines()]

    @property
    def only(self):
        (line,) = self.lines
        return line


def nightglass(*arguments, status=0, cwd=None):
    """Checks the exit status, and that both streams are UTF-8."""
    done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, cwd=cwd, env=ENVIRONMENT, timeout=300)
    result = Result(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert result.status == status, result.err
    return result


def model(cfg="clean.cfg", weights="clean.weights", names="clean.names"):
    """The arguments that name a model. Each file is one of the messy ones, or an absolute path."""
    files = [MESSY / "cfg" / cfg, "--weights", MESSY / "weights" / weights, "--names", MESSY / "names" / names]
    return [*files, "--device", "cpu"]


def detect(*arguments, status=0, cwd=None, **files):
    return nightglass("detect", *model(**files), "--json", *arguments, status=status, cwd=cwd)


def assert_found(line, expected, pixels=1.0, confidence=0.01):
    """The defaults allow for Darknet's rounding of what it prints."""
    found = sorted(line["detections"], key=lambda detection: detection["name"])
    assert [detection["name"] for detection in found] == [name for name, _, _ in expected]
    for detection, (_, score, box) in zip(found, expected, strict=True):
        assert detection["score"] == pytest.approx(score, abs=confidence)
        assert detection["box"] == pytest.approx(box, abs=pixels)

"""Runs the built darknet command. Expected text in these tests is what Darknet printed for the same files."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("NIGHTGLASS_BIN", ROOT / "build/bin/nightglass")).resolve().with_name("darknet")
MODEL = ["data/clean.data", "cfg/clean.cfg", "weights/clean.weights"]
HEAD = " Detection layer: 8 - type = 28 \n"
FRACTION = r"\d+\.\d{6}"


@dataclass
class Result:
    out: str
    err: str


def darknet(*arguments, status=0, entered=b""):
    done = subprocess.run([BINARY, *map(str, arguments)], input=entered, capture_output=True, timeout=300)
    result = Result(done.stdout.decode(errors="replace"), done.stderr.decode())
    assert done.returncode == status, result.err
    return result


def start(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([BINARY, *map(str, arguments)], bufsize=0, **pipes)


def read_until(stream, ending):
    text = b""
    while not text.endswith(ending):
        byte = stream.read(1)
        assert byte, text
        text += byte
    return text


def untimed(text):
    return re.sub(f"Predicted in {FRACTION} ", "Predicted in T ", text)


def assert_same(text, expected, within):
    """Byte for byte, but for the last digits of numbers with six decimals."""
    assert re.sub(FRACTION, "N", text) == re.sub(FRACTION, "N", expected)
    found, wanted = ([float(number) for number in re.findall(FRACTION, one)] for one in (text, expected))
    assert found == pytest.approx(wanted, abs=within)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def append(path, text):
    Path(path).write_text(Path(path).read_text() + text)

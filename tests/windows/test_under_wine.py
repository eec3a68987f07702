"""The Windows build, which scripts/test-windows makes."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from command import CLEAN, DATA, MESSY, PICTURE, Result, assert_found
from PIL import Image

BIN = os.environ.get("NIGHTGLASS_WINDOWS_BIN")
pytestmark = pytest.mark.skipif(not BIN, reason="`make test-windows` runs these")

# No code page has all of these, and the last takes two units of UTF-16.
ODD = "Фото 写真 é 📷"
MODEL = [r"cfg\clean.cfg", "--weights", r"weights\clean.weights", "--names", r"names\clean.names", "--device", "cpu"]
OUT = Path(ODD)
STATE, FINAL = OUT / "clean_last.state", OUT / "clean_final.weights"
# The first of each class that the Linux build finds in the demo's picture, of twelve in all.
DEMO = [
    ("Platelets", 0.82611, (193.439, 6.533, 45.794, 40.650)),
    ("RBC", 0.99316, (17.269, 294.070, 122.111, 102.547)),
    ("WBC", 0.89681, (199.838, 85.194, 213.903, 196.350)),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(MESSY, tmp_path / "données", copy_function=shutil.copyfile))
    monkeypatch.setenv("NIGHTGLASS_CACHE", on_drive(tmp_path / "кэш"))


def on_drive(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


@contextlib.contextmanager
def start(program, *arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(["wine", f"{BIN}/{program}.exe", *map(str, arguments)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run(program, *arguments, status=0, stdin=b""):
    with start(program, *arguments) as process:
        out, err = process.communicate(stdin, timeout=300)
    assert process.returncode == status, err
    assert b"\r" not in out
    return Result(status, out.decode(), err.decode())


def detect(*arguments, status=0):
    return run("nightglass", "detect", *MODEL, "--json", *arguments, status=status)


def training(iterations, *arguments, out=ODD):
    options = ["--device", "cpu", "--json", "--seed", 3, "--iterations", iterations, "--out", out]
    return ["nightglass", "train", r"data\clean.data", r"cfg\clean.cfg", *options, *arguments]


def save_often():
    with Path("data/clean.data").open("ab") as data:
        data.write(b"savelast=1\r\n")


def edit_cfg(old, new):
    cfg = Path("cfg/clean.cfg")
    cfg.write_text(cfg.read_text().replace(old, new), newline="\r\n")


def await_file(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_the_demo_finds_what_it_does_on_linux(device):
    found = run("nightglass", "detect", "demo", "--device", device, "--precision", "fp32", "--json").only["detections"]
    assert len(found) == 12
    best = {one["name"]: one for one in reversed(found)}
    assert_found({"detections": best.values()}, DEMO, pixels=0.01, confidence=1e-4)
    assert Path("../кэш/opencl").exists() == (device == "opencl")


@pytest.mark.parametrize("case", sorted(path.parent.name for path in DATA.glob("layers/*/case.json")))
def test_layers_give_darknets_outputs(case):
    files = DATA / "layers" / case
    arguments = [on_drive(files), "--input", on_drive(files / "input.npy"), "--output", "."]
    run("nightglass", "run", *arguments, "--device", "cpu")
    for number, output in enumerate(json.loads((files / "case.json").read_text())["outputs"]):
        expected = np.load(files / output["file"])
        np.testing.assert_allclose(
            np.load(f"output_{number}.npy"), expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=True
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_keep_their_letters(encoding):
    OUT.mkdir()
    picture = shutil.copyfile(PICTURE, OUT / f"{ODD}.png")
    spellings = [f"{ODD}\\{ODD}.png", on_drive(picture), f"file:///Z:{picture.absolute().as_uri()[7:]}"]
    Path("list.txt").write_bytes("".join(f"{line}\r\n" for line in spellings).encode(encoding))
    lines = detect(spellings[0], ODD, f"{ODD}\\*.png", "list.txt", "--draw", "größer\\neu").lines
    assert len(lines) == 6
    for line in lines:
        assert line["source"].endswith(f"{ODD}.png")
        assert_found(line, CLEAN)
    assert Image.open(f"größer/neu/{ODD}.png").size == Image.open(PICTURE).size


def test_bad_images_fail_alone():
    Image.open(PICTURE).save("clean.webp", lossless=True)
    bad = [r"images\cut-short.jpg", r"images\cut-short.png", f"{ODD}.jpg", r"images\plain.tif"]
    *failures, last = detect(*bad, "clean.webp", status=1).lines
    for line, words in zip(failures, ["cut-short.jpg", "cut-short.png", ODD, "libtiff-6.dll"], strict=True):
        assert words in line["error"]
    assert_found(last, CLEAN)


def test_training_has_the_losses_that_it_has_on_linux():
    run(*training(6))
    losses = np.loadtxt(OUT / "clean_metrics.csv", delimiter=",", skiprows=1, usecols=1)
    assert losses == pytest.approx([41.2049, 37.5426, 28.9673, 23.5625, 23.0192, 22.7162], rel=1e-4)


def test_a_resumed_run_ends_as_an_unbroken_one():
    # Otherwise the rate would depend on the number of iterations.
    edit_cfg("burn_in=20", "burn_in=0")
    edit_cfg("policy=steps", "policy=constant")
    run(*training(6, out="unbroken"))
    run(*training(3))
    assert "Going on from iteration 3" in run(*training(6, "--resume")).err
    assert FINAL.read_bytes() == Path("unbroken", FINAL.name).read_bytes()


def test_training_replaces_the_weights_that_it_started_from():
    run(*training(2))
    before = FINAL.read_bytes()
    run(*training(2, "--overwrite", "--clear", "--weights", FINAL))
    assert FINAL.read_bytes() != before
    assert list(OUT.glob(".nightglass-*")) == []


def test_a_run_locks_its_folder_and_saves_on_ctrl_c():
    save_often()
    with start(*training(100_000)) as process:
        await_file(STATE, process)
        assert "another run of clean is writing there" in run(*training(1, "--overwrite"), status=1).err
        process.send_signal(signal.SIGINT)  # Wine passes it on as Ctrl-C
        result = json.loads(process.communicate(timeout=60)[0])
    assert result["ending"] == "stopped"
    resumed = run(*training(result["iteration"] + 1, "--resume"))
    assert f"Going on from iteration {result['iteration']}" in resumed.err


def test_darknet_reads_names_from_standard_input():
    shutil.copyfile(PICTURE, f"images/{ODD}.png")
    model = [r"data\clean.data", r"cfg\clean.cfg", r"weights\clean.weights"]
    names = f"images\\{ODD}.png\r\n".encode("utf-16")
    run("darknet", "detector", "test", *model, "-nogpu", "-dont_show", "-out", "found.json", stdin=names)
    (frame,) = json.loads(Path("found.json").read_bytes())
    assert frame["filename"].endswith(f"{ODD}.png")
    assert sorted(one["name"] for one in frame["objects"]) == [name for name, _, _ in CLEAN]


def test_darknet_serves_its_chart_on_a_free_port_alone():
    save_often()
    edit_cfg("max_batches=200", "max_batches=1000000")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = taken.getsockname()
        command = ["darknet", "detector", "train", r"data\clean.data", MODEL[0], "-nogpu", "-mjpeg_port", address[1]]
        assert "cannot listen on port" in run(*command, status=1).err
    with start(*command) as process:
        await_file(Path("chart_clean.png"), process)
        with socket.create_connection(address, timeout=60) as client, client.makefile("rb") as stream:
            assert b"Content-Type: image/jpeg\r\n" in [stream.readline() for _ in range(8)]

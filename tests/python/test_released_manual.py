"""Runs the examples of the released manual, word for word. tests/data/manual-6f0c888 has them, and must not change.

It leaves out only the lines that build, install, test or benchmark the project itself.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import optional
import pytest
from samples import DATA, MESSY, ROOT, has_cuda, has_device, run_script
from test_examples import lacking, prepare, script

import nightglass as ng

MANUAL = DATA / "manual-6f0c888"
NEEDS_OTHER_MACHINES = re.compile(r"cuda:0,1|-gpus|--host a|opencl:1|rtsp://")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (MANUAL / page).read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language, but=()):
    return [page.name for page in sorted(MANUAL.iterdir()) if blocks(page.name, language) and page.name not in but]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Has every file that the examples name. The small detector stands in for the published models."""
    prepare(tmp_path)
    (tmp_path / "build").symlink_to(ROOT / "build")
    cfg = (MESSY / "cfg/clean.cfg").read_text().replace("max_batches=200", "max_batches=2")
    for place in tmp_path, tmp_path / "cells":
        shutil.copytree(MESSY / "set", place / "images")
        shutil.copy(MESSY / "names/clean.names", place / "names.txt")
        (place / "train.txt").write_text("".join(f"images/{i}.png\n" for i in range(4)))
        for name in "obj.data", "cells.data":
            (place / name).write_text("classes=2\ntrain=train.txt\nvalid=train.txt\nnames=names.txt\n")
        for name in "net.cfg", "obj.cfg":
            (place / name).write_text(cfg)
    shutil.copy(MESSY / "weights/clean.weights", tmp_path / "net.weights")
    for name in "start.conv.29", "backbone.conv.109", "yolov4-tiny.conv.29":
        shutil.copy(MESSY / "weights/backbone.conv.3", tmp_path / name)
    published = [MESSY / "cfg/clean.cfg", MESSY / "weights/clean.weights"]
    (tmp_path / "models.txt").write_text("".join(f"yolov4 - - {file.as_uri()}\n" for file in published))

    monkeypatch.setenv("NIGHTGLASS_MODELS", str(tmp_path / "models.txt"))
    monkeypatch.setenv("NIGHTGLASS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "mirror").mkdir()
    for file in published:
        shutil.copy(file, tmp_path / "mirror")
    monkeypatch.setenv("NIGHTGLASS_MIRROR", (tmp_path / "mirror").as_uri())
    monkeypatch.setenv("PYTHONPATH", str(Path(ng.__file__).parents[1]), prepend=os.pathsep)
    monkeypatch.setenv("PATH", f"{ROOT / 'build/bin'}{os.pathsep}{Path(sys.executable).parent}", prepend=os.pathsep)
    return tmp_path


def shell(line, folder, status=0):
    done = subprocess.run(["sh", "-c", line], capture_output=True, text=True, cwd=folder, timeout=300)
    assert done.returncode == status, f"{line}\n{done.stderr}"
    return done


@pytest.mark.parametrize("page", pages_with("python"))
def test_python(page, folder):
    for block in blocks(page, "python"):
        compile(block, page, "exec")
    run_script(script(block for block in blocks(page, "python") if not lacking(block)), folder)


@pytest.mark.parametrize("page", pages_with("sh", but=["serve.md", "bulk.md"]))
def test_commands(page, folder):
    if page == "opencl.md" and not has_device("opencl"):
        optional.absent("no OpenCL device")
    for line in "".join(blocks(page, "sh")).splitlines():
        if not NEEDS_OTHER_MACHINES.search(line):
            shell(line, folder)
            continue
        # The command line must be understood. Empty files then end it, before it reaches for a device or an address.
        empty = folder / "empty"
        empty.mkdir(exist_ok=True)
        for name in "obj.data", "net.cfg", "yolov2-tiny.cfg", "yolov4-tiny.cfg", "yolov4-tiny.weights":
            (empty / name).touch()
        done = shell(re.sub(r"^mpirun .*? (?=nightglass)", "", line), empty, status=1)
        assert re.search(r"obj\.data|\.cfg|CUDA|cuda:|opencl:", done.stderr), done.stderr


def test_bulk_detection(folder):
    """The command and the Python example share a process, since Ray is slow to start."""
    arguments = blocks("bulk.md", "sh")[0].split()[2:]
    command = f"""
import runpy, shutil, sys
sys.argv = {arguments}
try:
    runpy.run_module(sys.argv[0], run_name="__main__")
except SystemExit as end:
    assert not end.code
shutil.move("results", "first")
"""
    (folder / "bulk.py").write_text(command + blocks("bulk.md", "py")[0])
    done = shell("python bulk.py", folder)
    assert "Summary(images=2, failed=0)" in done.stdout + done.stderr
    assert list((folder / "first").glob("*.parquet"))


@contextmanager
def serving(line, folder):
    with subprocess.Popen(["sh", "-c", f"exec env {line}"], cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("://" in said for said in server.stderr), "it did not start"
            yield
        finally:
            server.terminate()


def test_serving(folder):
    certificate = "-subj /CN=localhost -keyout key.pem -out cert.pem"
    shell(f"openssl req -x509 -newkey rsa:2048 -nodes {certificate}", folder)
    plain, secure = (block.splitlines() for block in blocks("serve.md", "sh"))
    with serving(plain[0], folder):
        assert '"RBC"' in shell(plain[1], folder).stdout
        assert "RBC" in run_script(blocks("serve.md", "py")[0], folder)
    with serving(secure[0], folder):
        assert '"RBC"' in shell(secure[1], folder).stdout


# What the examples in C++ take as given.
CPP_START = """
#include <nightglass/nightglass.h>
int main(int count, char**) {
  const bool has_cuda = count > 1;
  const auto model = nightglass::Model::load("demo");
  const auto image = nightglass::Image::read("dog.jpg");
  const struct { const void* data; int cols, rows; } mat{image.view().data, image.width(), image.height()};
  const std::vector<float> zeros(8 * 22743 * 80);
"""
CPP_NMS_ON_HOST = "const float *boxes = zeros.data(), *scores = boxes;"
CPP_NMS_ON_CARD = """const nightglass::TensorView boxes, scores; const nightglass::CombinedNmsOptions options{};
float *out_boxes{}, *out_scores{}, *out_classes{}; std::int32_t* out_valid{}; void* stream{};"""


def test_cpp(folder):
    """The example that needs arrays on a card is only compiled. The tests of combined NMS make that call."""
    source = CPP_START
    for block in (block for page in pages_with("cpp") for block in blocks(page, "cpp")):
        on_card = "card's memory" in block
        given = CPP_NMS_ON_CARD if on_card else CPP_NMS_ON_HOST if "combined_nms" in block else ""
        condition = "false" if on_card else "has_cuda" if '"cuda"' in block else "true"
        source += f"if ({condition}) {{\n{given}\n{block}}}\n"
    (folder / "examples.cc").write_text(source + "}\n")
    library = ROOT / "build/lib"
    shell(f"c++ -std=c++20 -I'{ROOT}/include' examples.cc -L'{library}' -lnightglass -Wl,-rpath,'{library}'", folder)
    shell("./a.out cuda" if has_cuda() else "./a.out", folder)
    assert (folder / "boxes.mp4").stat().st_size > 0

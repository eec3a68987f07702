"""Runs the Python blocks of README.md and docs/*.md.

A page's blocks run in order as one script, in a folder with the files that `prepare` makes. A block is left out, and
reported as skipped, if it names a CUDA device or imports an optional library, and that is absent.
"""

import importlib.util
import re
import shutil
import textwrap

import PIL.Image
import pytest
from samples import ROOT, has_cuda, run_script

import nightglass as ng

BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
OPTIONAL = {"torch", "cupy", "cv2", "tensorflow", "jax"}
PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


def prepare(folder):
    demo = ROOT / "models/demo"
    for suffix in ".cfg", ".weights", ".names":
        shutil.copy(demo / f"demo{suffix}", folder / f"yolov4-tiny{suffix}")
    shutil.copytree(demo, folder / "models/demo")
    (folder / "classifier.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[avgpool]\n[softmax]\n")
    (folder / "classifier.names").write_text("red\ngreen\nblue\n")
    (folder / "photos").mkdir()
    with PIL.Image.open(demo / "demo.jpg") as picture:
        for name in "photo.jpg", "photo.png", "dog.jpg", "a.jpg", "b.jpg", "photos/a.jpg", "photos/b.jpg":
            picture.convert("RGB").save(folder / name)
    shutil.copytree(ROOT / "tests/data/messy/set", folder / "cells", copy_function=shutil.copyfile)
    with ng.VideoWriter(folder / "clip.mp4") as clip:
        clip.write(folder / "photo.png")


def lacking(block):
    imported = set(re.findall(r"^\s*(?:import|from) (\w+)", block, re.MULTILINE))
    absent = {name for name in imported & OPTIONAL if importlib.util.find_spec(name) is None}
    names_cuda = re.search(r"""^[^#\n]*(["']cuda|\.cuda\b)""", block, re.MULTILINE)
    return absent | ({"a CUDA device"} if names_cuda and not has_cuda() else set())


def blocks(page):
    found = [textwrap.dedent(block) for _, block in BLOCK.findall(page.read_text())]
    assert len(found) == page.read_text().count("```python")
    return found


def script(blocks):
    """Spawned children import the script, and must not run the examples again."""
    return 'if __name__ == "__main__":\n    pass\n' + textwrap.indent("\n".join(blocks), "    ")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    prepare(tmp_path)
    run_script(script(block for block in blocks(page) if not lacking(block)), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_left_out_at_least_compile(page):
    for block in blocks(page):
        compile(block, page.name, "exec")
    if absent := set().union(*map(lacking, blocks(page))):
        pytest.skip(f"some examples of {page.name} need {', '.join(sorted(absent))}")

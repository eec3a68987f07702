"""Measures how the command's time and memory grow when a job becomes ten times as large.

python bench/growth.py [JOB...]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

Command = list[str | Path]

ROOT = Path(__file__).resolve().parents[1]
MESSY = ROOT / "tests/data/messy"
PICTURE = MESSY / "images/clean.png"
CFG = MESSY / "cfg/clean.cfg"
CPU = ["--device", "cpu", "--threads", "1"]
MODEL: Command = [CFG, "--weights", MESSY / "weights/clean.weights", *CPU]


def dataset(images: int, boxes: int, listed_as: str = "png") -> str:
    Path("0.labels").write_text("".join(f"{n % 2} {(n + 0.5) / boxes} 0.5 0.1 0.1\n" for n in range(boxes)))
    for number in range(images):
        Path(f"{number}.png").symlink_to(PICTURE)
        Path(f"{number}.txt").symlink_to("0.labels")
    Path("images.list").write_text("".join(f"{number}.{listed_as}\n" for number in range(images)))
    Path("set.data").write_text("classes=2\ntrain=images.list\nvalid=images.list\n")
    return "set.data"


def published(form: str, images: int) -> Command:
    """Small pictures that all differ, with four boxes each and no split, so that a fifth has to be chosen."""
    chance = random.Random(0)
    Path("images").mkdir()
    Path("labels").mkdir()
    annotations: list[dict[str, object]] = []
    for number in range(images):
        Path(f"images/{number}.ppm").write_bytes(b"P6 16 16 255\n" + chance.randbytes(768))
        boxes = [(chance.randrange(20), 2 * n, chance.randrange(8)) for n in range(4)]
        if form == "coco":
            annotations += [{"image_id": number, "category_id": c, "bbox": [x, y, 4, 4]} for c, x, y in boxes]
        elif form == "voc":
            box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
            rows = [f"<object><name>c{c}</name>{box.format(x + 1, y + 1, x + 4, y + 4)}</object>" for c, x, y in boxes]
            Path(f"labels/{number}.xml").write_text(f"<annotation>{''.join(rows)}</annotation>")
        else:
            rows = [f"{c} {(x + 2) / 16} {(y + 2) / 16} 0.25 0.25\n" for c, x, y in boxes]
            Path(f"labels/{number}.txt").write_text("".join(rows))
    if form == "coco":
        listed = [{"id": n, "file_name": f"{n}.ppm", "width": 16, "height": 16} for n in range(images)]
        categories = [{"id": n, "name": f"c{n}"} for n in range(20)]
        Path("all.json").write_text(
            json.dumps({"images": listed, "annotations": annotations, "categories": categories})
        )
    if form == "yaml":
        Path("data.yaml").write_text(f"train: images\nnames: {[f'c{n}' for n in range(20)]}\n")
    if form == "lists":
        Path("train.txt").write_text("".join(f"images/{n}.ppm\n" for n in range(images)))
    return ["check", ".", "--threads", "1"]


def detect_a_list(images: int) -> Command:
    dataset(images, 0)
    return ["detect", *MODEL, "images.list"]


def detect_a_crowd(boxes: int) -> Command:
    """Every cell finds a small box, and no box suppresses another."""
    head = "[conv]\nfilters=6\ndontload=1\nactivation=linear\n[yolo]\nclasses=1\nanchors=1,1\n"
    Path("crowd.cfg").write_text(f"[net]\nwidth={boxes // 100}\nheight=100\nchannels=3\n{head}")
    return ["detect", "crowd.cfg", PICTURE, "--threshold", "0.1", *CPU]


def detect_with_layers(layers: int) -> Command:
    block = "[conv]\nfilters=8\nsize=3\npad=1\ndontload=1\n[shortcut]\nfrom=-2\n"
    ends = "[net]\nwidth=16\nheight=16\nchannels=3\n[conv]\nfilters=8\ndontload=1\n", "[avgpool]\n"
    Path("deep.cfg").write_text((block * (layers // 2)).join(ends))
    return ["classify", "deep.cfg", PICTURE, *CPU]


def detect_a_video(frames: int) -> Command:
    source = ["-loop", "1", "-i", str(PICTURE), "-frames:v", str(frames)]
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", *source, "-c:v", "mpeg4", "clip.mp4"], check=True)
    return ["detect", *MODEL, "clip.mp4"]


# The usual size, and what makes the job of a size in the working folder.
JOBS: dict[str, tuple[int, Callable[[int], Command]]] = {
    "list": (1000, detect_a_list),
    "check": (1000, lambda images: ["check", dataset(images, 8), CFG, "--threads", "1"]),
    "other-case": (1000, lambda images: ["check", dataset(images, 8, "PNG"), CFG, "--threads", "1"]),
    **{form: (10_000, partial(published, form)) for form in ("lists", "yolo", "yaml", "coco", "voc")},
    "eval": (1000, lambda images: ["eval", dataset(images, 8), *MODEL]),
    "report": (10_000, lambda images: ["eval", dataset(images, 8), *MODEL, "--report", "report"]),
    "labels": (200, lambda boxes: ["eval", dataset(100, boxes), *MODEL]),
    "crowd": (10_000, detect_a_crowd),
    "layers": (300, detect_with_layers),
    "video": (1000, detect_a_video),
}


def measure(command: Command) -> tuple[float, float]:
    """The seconds of processor time, and the peak of resident memory in MiB."""
    # A child's peak starts at its parent's size, so a small program stands between: Debian's `time`.
    timed: Command = ["time", "--format", "%U %S %M", ROOT / "build/bin/nightglass", *command]
    done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    user, system, kibibytes = map(float, done.stderr.splitlines()[-1].split())
    return user + system, kibibytes / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    for name in parser.parse_args().jobs:
        usual, prepare = JOBS[name]
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                seconds, memory = measure(prepare(size))
                os.chdir(ROOT)
            print(f"{name:10} {size:7} {seconds:7.2f} s {memory:6.0f} MiB", flush=True)


if __name__ == "__main__":
    main()

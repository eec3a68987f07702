"""Times tiles, filters, tracking, counting, crops and labels, through Python and the command, in CPU time.

python bench/after_boxes.py MODEL CLIP

A cfg without weights gets seeded ones, which only Python can load, so the command is then left out.
"""

import argparse
import io
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

import nightglass as ng

COMMAND = os.environ.get("NIGHTGLASS_BIN", "build/bin/nightglass")
LINE, ZONE = (300, 0, 300, 4000), (100, 100, 2000, 100, 2000, 2000, 100, 2000)


def cpu_ms(work: Callable[[], object], runs: int = 1) -> float:
    """The least of some runs."""
    times = []
    for _ in range(runs):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return round(1000 * min(times), 2)


def command(*arguments: object) -> dict[str, float]:
    words = [COMMAND, "detect", *map(str, arguments), "--device", "cpu", "--threads", "1", "--json"]
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return {"ms": round(1000 * (usage.ru_utime + usage.ru_stime)), "peak_mib": usage.ru_maxrss >> 10}


def sheet(columns: int, rows: int) -> Any:
    return np.tile(np.asarray(PIL.Image.open(io.BytesIO(ng.demo_image()))), (rows, columns, 1))


def large_pictures(folder: Path) -> None:
    """With the demo model. A child's peak memory starts at its parent's, so another process makes the files."""
    sizes = {"3840x2400": (6, 5), "10240x10080": (16, 21)}
    for name, (columns, rows) in sizes.items():
        if os.fork() == 0:
            PIL.Image.fromarray(sheet(columns, rows)).save(folder / f"{name}.jpg")
            os._exit(0)
        os.wait()
        outputs = [["--tile", option, str(folder / option[2:])] for option in ("--labels", "--crops")]
        for options in [[], ["--tile"], ["--tile", "--classes", "0,1", "--agnostic-nms"], *outputs]:
            print(name, "command", *options[:2], json.dumps(command("demo", folder / f"{name}.jpg", *options)))
    model = ng.load("demo", device="cpu", threads=1)
    for name, (columns, rows) in sizes.items():
        pixels = sheet(columns, rows)
        start = time.process_time()
        found = model.detect(pixels, tile=True)
        figures = {
            "boxes": len(found),
            "tile": round(1000 * (time.process_time() - start)),
            "crops": cpu_ms(found.crops),
        }
        figures |= {
            form: cpu_ms(partial(found.save_labels, folder / f"labels.{form}")) for form in ("txt", "json", "xml")
        }
        print(name, "Python", json.dumps(figures))


def crowd(count: int, frames: int = 200) -> None:
    random = np.random.default_rng(0)
    places, speeds = random.uniform(0, [3840, 2160], (count, 2)), random.normal(0, 2, (count, 2))
    tracker, counter = ng.Tracker(), ng.Counter([ng.Line(*LINE)], [ng.Zone(*ZONE)])
    spent = np.zeros(2)
    for frame in range(frames):
        boxes = np.hstack([places + frame * speeds + random.normal(0, 1, (count, 2)), np.full((count, 2), 40)])
        found = ng.Detections(boxes, np.full(count, 0.8), np.zeros(count, int))
        start = time.process_time()
        tracked = tracker.update(found)
        middle = time.process_time()
        counter.update(tracked)
        spent += middle - start, time.process_time() - middle
    print(f"{count} objects: {spent[0] / frames * 1e6:.0f} us to track, {spent[1] / frames * 1e6:.0f} us to count")


def video(path: str, clip: str) -> None:
    model = ng.load(path, device="cpu", threads=1, seed_missing_weights=1)

    # Seeded weights give boxes everywhere, so those get a threshold that about 100 pass.
    threshold = 0.25
    if model.info.seeded_weights:
        threshold = float(next(model.stream(clip))[1].scores[:100].min(initial=1))

    def watch(**options: Any) -> None:
        for _ in model.stream(clip, threshold, **options):
            pass

    ways: dict[str, Callable[[], None]] = {
        "plain": watch,
        "counted": partial(watch, lines=[ng.Line(*LINE)], zones=[ng.Zone(*ZONE)]),
    }
    times = [[cpu_ms(way) for way in ways.values()] for _ in range(3)]
    print("video, Python", json.dumps(dict(zip(ways, np.min(times, 0).tolist(), strict=True))))
    if not model.info.seeded_weights:
        shapes = "--line", ",".join(map(str, LINE)), "--zone", ",".join(map(str, ZONE))
        times = [[command(path, clip, *options)["ms"] for options in ((), shapes)] for _ in range(3)]
        print("video, command", json.dumps(dict(zip(ways, np.min(times, 0).tolist(), strict=True))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("clip")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        large_pictures(Path(folder))
    for count in 10, 100, 1000:
        crowd(count)
    video(arguments.model, arguments.clip)


if __name__ == "__main__":
    main()

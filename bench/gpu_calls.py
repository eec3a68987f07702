"""Times what lies round the network on a CUDA GPU: frames from C++ and Python, many callers, a folder, and starting."""

import argparse
import importlib
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from networks import Network

import nightglass as ng

CALLERS = 32
BARE_CONTEXT = """import ctypes
driver = ctypes.CDLL("libcuda.so.1")
assert driver.cuInit(0) == 0 and driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0"""


def median_seconds(call: Callable[[int], object], runs: int) -> float:
    def seconds(number: int) -> float:
        start = time.perf_counter()
        call(number)
        return time.perf_counter() - start

    return statistics.median(map(seconds, range(runs)))


def output_of(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, capture_output=True, text=True).stdout


def python_frame_ms(cfg: Path, threshold: float) -> str:
    """With the weights and the kind of frames that `nightglass bench` has: in host memory, and CuPy's on the GPU."""
    model = ng.load(cfg, device="cuda", seed_missing_weights=1)

    def milliseconds(frames: Any) -> str:
        return f"{1000 * median_seconds(lambda number: model.detect(frames[number % 4], threshold), 300):.3f}"

    on_host = np.random.default_rng(2).integers(0, 256, (4, 720, 1280, 3), np.uint8)
    if importlib.util.find_spec("cupy") is None:
        return f"{milliseconds(on_host)} | needs CuPy"
    return f"{milliseconds(on_host)} | {milliseconds(importlib.import_module('cupy').asarray(on_host))}"


def print_frames(command: str, cfg: Path) -> None:
    def bench(*arguments: object) -> dict[str, float]:
        figures: dict[str, float] = json.loads(
            output_of(command, "bench", cfg, "--device", "cuda", "--json", *arguments)
        )
        return figures

    alone, many = bench("--runs", 300), bench("--batch", CALLERS, "--callers", CALLERS, "--runs", 30)
    frames = f"{alone['frame_ms']:.3f} | {python_frame_ms(cfg, alone['threshold'])}"
    rates = f"{many['images_per_second']:.0f} | {1000 * CALLERS / many['network_ms']:.0f}"
    print(f"| {cfg.stem} | {alone['network_ms']:.3f} | {frames} | {rates} |", flush=True)


def print_whole_commands(command: str, cfg: Path, pictures: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        weights, listed = Path(folder) / "model.weights", Path(folder) / "pictures.txt"
        Network(cfg).write_weights(weights)
        listed.write_text("".join(f"{picture.resolve()}\n" for picture in pictures))
        detect = [command, "detect", cfg, "--weights", weights, "--device", "cuda", "--threshold", 0.9, "--json"]
        rate = len(pictures) / median_seconds(lambda _: output_of(*detect, listed), 1)
        first = median_seconds(lambda _: output_of(*detect, pictures[0]), 3)
    bare = median_seconds(lambda _: output_of(sys.executable, "-S", "-c", BARE_CONTEXT), 3)
    bare -= median_seconds(lambda _: output_of(sys.executable, "-S", "-c", "import ctypes"), 3)
    print(f"\n{cfg.stem}: {len(pictures)} JPEGs at {rate:.0f} a second, with the start")
    print(f"One picture takes {first:.2f} s from start to exit, and a bare CUDA context {bare:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--jpegs", type=Path, help="a folder of pictures, which the first cfg takes 20 times over")
    parser.add_argument("--command", default="build/bin/nightglass")
    options = parser.parse_args()

    print(f"{len(os.sched_getaffinity(0))} host cores\n")
    print("| Network | Alone | Frame, C++ | Frame, Python | On the GPU | 32 callers | Batch 32 |\n|" + "---|" * 7)
    for cfg in options.cfg:
        print_frames(options.command, cfg)
    if options.jpegs:
        print_whole_commands(options.command, options.cfg[0], sorted(options.jpegs.glob("*.jpg")) * 20)


if __name__ == "__main__":
    main()

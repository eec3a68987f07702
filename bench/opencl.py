"""Times networks on an OpenCL device in both precisions: the network alone, and 1280x720 frames from many callers."""

import argparse
import json
import os
import subprocess
from pathlib import Path

BATCH = 8
CALLERS = 16


def bench(options: argparse.Namespace, cfg: Path, precision: str, *arguments: object) -> dict[str, float]:
    model = [cfg, "--device", options.device, "--precision", precision]
    words = [str(word) for word in (options.command, "bench", *model, "--runs", options.runs, "--json", *arguments)]
    figures: dict[str, float] = json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--device", default="opencl")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--command", default="build/bin/nightglass")
    options = parser.parse_args()

    print(f"{len(os.sched_getaffinity(0))} host cores. A first run fills the cache of programs, so take the second.\n")
    print(f"| Network | Precision | Batch 1 | Batch {BATCH} | Frame | {CALLERS} callers |\n|" + "---|" * 6)
    for cfg in options.cfg:
        for precision in ("fp16", "fp32"):
            alone = bench(options, cfg, precision)
            many = bench(options, cfg, precision, "--batch", BATCH, "--callers", CALLERS)
            times = f"{alone['network_ms']:.2f} | {many['network_ms']:.2f} | {alone['frame_ms']:.2f}"
            print(f"| {cfg.stem} | {precision} | {times} | {many['images_per_second']:,.0f} |", flush=True)


if __name__ == "__main__":
    main()

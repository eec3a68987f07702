"""Times a step of several ranks, and how much of their exchange the backward pass hides. Start it under mpirun.

"Computing" is a rank's share of the batch, with all ranks at work but on their own. "Exchange" is what they lose by
training together on images so small that there is nothing to hide behind. Prints a Markdown table of medians.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import nightglass as ng

TINY = (32, 32)


def open_trainer(options: argparse.Namespace, batch: int, size: tuple[int, int], together: bool) -> ng.Trainer:
    os.environ["NIGHTGLASS_MPI"] = "on" if together else "off"
    text = re.sub(r"(?m)^(random|subdivisions|batch) *=.*", "", options.cfg.read_text())
    with tempfile.TemporaryDirectory() as folder:
        cfg = Path(folder) / options.cfg.name
        cfg.write_text(text.replace("[net]", f"[net]\nbatch={batch}\nsubdivisions={batch // options.images}", 1))
        return ng.Trainer(cfg, device=options.device, threads=options.threads, size=size)


def step_ms(trainer: ng.Trainer, size: tuple[int, int]) -> float:
    images = np.random.default_rng(0).random((trainer.info.batch, 3, size[1], size[0]), np.float32)
    start = time.perf_counter()
    trainer.step(images, [[[0, 0.3, 0.4, 0.2, 0.3]]] * len(images))
    return 1000 * (time.perf_counter() - start)


def medians(options: argparse.Namespace, size: tuple[int, int]) -> tuple[float, float]:
    """Of a rank alone and of all together, in turns."""
    alone = open_trainer(options, options.images, size, together=False)
    together = open_trainer(options, options.images * options.ranks, size, together=True)
    if together.info.ranks != options.ranks:
        raise SystemExit(f"found {together.info.ranks} ranks; expected the {options.ranks} of --ranks")
    times = [(step_ms(alone, size), step_ms(together, size)) for _ in range(options.runs + 1)][1:]
    return statistics.median(pair[0] for pair in times), statistics.median(pair[1] for pair in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--images", type=int, default=2, help="of each rank, in one mini-batch")
    parser.add_argument("--size", type=int, default=416)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()

    tiny_alone, tiny_together = medians(options, TINY)
    exchange = tiny_together - tiny_alone
    computing, step = medians(options, (options.size, options.size))
    if ng.launched_rank() == 0:
        print("| Computing | Exchange | Their sum | A step | Hidden |\n|" + "---|" * 5)
        hidden = (computing + exchange - step) / exchange
        print(f"| {computing:.0f} | {exchange:.0f} | {computing + exchange:.0f} | {step:.0f} | {hidden:.0%} |")


if __name__ == "__main__":
    main()

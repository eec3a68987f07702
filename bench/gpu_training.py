"""Times an iteration of nightglass's training beside PyTorch's bare step, on a CUDA GPU in bf16.

Ours loads and augments real pictures, takes the real loss and saves checkpoints. Both take the cfg's batch in one piece
at the cfg's size. Prints a Markdown table, with a column for each number of host cores.

To time a dataset that streams, give --copies, and a --memory-limit that leaves the caches too little room for them.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nightglass as ng

WARM_UPS = 20


def copy_dataset(data: Path, copies: int, folder: Path) -> Path:
    """A .data file with each training picture so many times."""
    dataset = ng.Dataset(data)
    pictures = []
    for number, example in enumerate(dataset.train * copies):
        pictures.append(shutil.copy(example.image, folder / f"{number}{example.image.suffix}"))
        (folder / f"{number}.txt").write_text("".join(" ".join(map(str, box)) + "\n" for box in example.truths))
    (folder / "train.list").write_text("".join(f"{picture}\n" for picture in pictures))
    (folder / "copies.data").write_text(f"classes = {len(dataset.names)}\ntrain = {folder / 'train.list'}\n")
    return folder / "copies.data"


def time_ours(data: Path, cfg: Path, cores: int, options: argparse.Namespace) -> float:
    """Milliseconds an iteration, as a mean, so that the checkpoints count. It needs a process of its own."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    times: list[float] = []

    def note_time(_: ng.TrainProgress) -> None:
        times.append(time.perf_counter())
        if len(times) == WARM_UPS + options.iterations:
            raise TimeoutError  # rather than a shorter run, which would squeeze the cfg's burn-in

    with tempfile.TemporaryDirectory() as out, contextlib.suppress(TimeoutError):
        ng.train(data, cfg, device="cuda", out=out, memory_limit=options.memory_limit, progress=note_time)
    return 1000 * (times[-1] - times[WARM_UPS - 1]) / (len(times) - WARM_UPS)


def row(data: Path, cfg: Path, options: argparse.Namespace) -> list[str]:
    info = ng.Trainer(cfg, device="cuda", memory_limit=options.memory_limit).info
    cells = [cfg.stem, str(info.subdivisions)]
    for cores in options.cores:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            cells.append(f"{process.submit(time_ours, data, cfg, cores, options).result():.1f}")
    cells.append(str(info.bytes >> 20))
    if not options.alone:
        from networks import Network
        from torch_training import time_torch  # only here, and not in the processes that are timed

        milliseconds, mib = time_torch(Network(cfg), info.batch, 20)
        cells += [f"{milliseconds:.1f}", str(mib)]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--iterations", type=int, default=200)
    parser.add_argument("--cores", type=int, nargs="+", default=[len(os.sched_getaffinity(0))])
    parser.add_argument("--copies", type=int, default=1, help="of each picture")
    parser.add_argument("--memory-limit", help="as for ng.train, such as 2G")
    parser.add_argument("--alone", action="store_true", help="without PyTorch")
    options = parser.parse_args()

    heads = ["Network", "Subdivisions", *(f"{cores} cores" for cores in options.cores), "MiB without pictures"]
    heads += [] if options.alone else ["PyTorch", "PyTorch's MiB"]
    print(f"| {' | '.join(heads)} |\n|" + "---|" * len(heads))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = copy_dataset(options.data, options.copies, folder) if options.copies > 1 else options.data
        for cfg in options.cfg:
            whole = folder / cfg.name
            whole.write_text(re.sub(r"(?m)^(random|subdivisions) *=.*", "", cfg.read_text()))
            print(f"| {' | '.join(row(data, whole, options))} |", flush=True)


if __name__ == "__main__":
    main()

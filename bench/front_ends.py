"""Compares the front ends on the same JPEGs: the command, eval, Python's list, C++ and bulk detection on one worker.

PYTHONPATH=build/python python bench/front_ends.py MODEL JPEG... [--device cuda]

Each front end runs as a process on N files and on 10 N. Its rate is 9 N over the difference of the best times, which
leaves out starting and loading the model. Memory is the peak of the largest process. Run it under `taskset` for
fewer cores.
"""

import argparse
import importlib.util
import itertools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SCALE = 10
CORES = len(os.sched_getaffinity(0))


class Job(NamedTuple):
    """The arguments of a child process."""

    model: str
    weights: str
    device: str
    threshold: str
    images: str


def python_list(job: Job) -> None:
    import nightglass as ng

    model = ng.load(job.model, job.weights or None, device=job.device)
    model.detect(Path(job.images).read_text().splitlines(), float(job.threshold))


def bulk_on_ray(job: Job) -> None:
    """Prints its own time, since that of Ray's start varies by more than the work takes on a GPU."""
    from nightglass import _bulk_command, bulk

    _bulk_command._start_private_cluster()
    start, weights, gpus = time.perf_counter(), job.weights or None, int(job.device.startswith("cuda"))
    rows = bulk.detect(
        job.model, job.images, float(job.threshold), weights=weights, device=job.device, actors=1, cpus=CORES, gpus=gpus
    )
    with tempfile.TemporaryDirectory() as output:
        if failed := bulk.write(rows, output).failed:
            sys.exit(f"{failed} images failed")
    print(f"\nseconds {time.perf_counter() - start}")


def bulk_actor(job: Job) -> None:
    """With two batches at a time, as on Ray."""
    import pyarrow as pa

    import nightglass as ng
    from nightglass import _bulk_actor

    weights = job.weights or None
    expected = _bulk_actor.checksum(ng.inspect(job.model, weights, device="cpu"))
    loading = {"model": job.model, "weights": weights, "device": job.device, "threads": CORES}
    actor = _bulk_actor.Detector(loading, expected, (float(job.threshold), 0.45, None, "darknet"), False, Path.cwd())
    batches = pa.table({"path": Path(job.images).read_bytes().splitlines()}).to_batches(64 * CORES)
    with ThreadPoolExecutor(2) as threads:
        if not all(threads.map(lambda batch: actor(pa.table(batch))["width"].null_count == 0, batches)):
            sys.exit("some images failed")


# With the packages that each needs.
CHILDREN = {
    "Python": (python_list, ["nightglass"]),
    "bulk": (bulk_on_ray, ["nightglass", "pyarrow", "ray"]),
    "bulk's actor": (bulk_actor, ["nightglass", "pyarrow"]),
}


def make_dataset(folder: Path, jpegs: list[Path], count: int) -> Path:
    """Links to the JPEGs in turn, each with one labelled box. Returns their list, which has a .data file beside it."""
    folder.mkdir()
    for number, jpeg in zip(range(count), itertools.cycle(jpegs)):
        (folder / f"{number}.jpg").symlink_to(jpeg.resolve())
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    listed = folder.with_suffix(".txt")
    listed.write_text("".join(f"{folder}/{number}.jpg\n" for number in range(count)))
    listed.with_suffix(".data").write_text(f"valid={listed}\n")
    return listed


def commands(options: argparse.Namespace, listed: Path) -> dict[str, list[str] | str]:
    """What runs each front end, or why it is skipped."""
    job = Job(options.model, options.weights, options.device, options.threshold, str(listed))
    common = ["--device", job.device, "--json", *(["--weights", job.weights] if job.weights else [])]
    detect = ["detect", job.model, job.images, "--threshold", job.threshold, *common]
    command, cpp = str(options.bin / "nightglass"), options.bin / "detect_files"
    table: dict[str, list[str] | str] = {"command": [command, *detect]}
    if options.other:
        table["other command"] = [options.other, *detect]
    table["eval"] = [command, "eval", str(listed.with_suffix(".data")), job.model, *common]
    table["C++"] = [str(cpp), *job] if cpp.exists() else "build the target detect_files"
    for name, (_, packages) in CHILDREN.items():
        absent = [package for package in packages if importlib.util.find_spec(package) is None]
        table[name] = f"needs {', '.join(absent)}" if absent else [sys.executable, __file__, "--child", name, *job]
    return {name: how for name, how in table.items() if name == "command" or name not in options.skip}


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in MiB."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=output)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(max(output.tell() - 20_000, 0))
        lines = output.read().decode(errors="replace").splitlines()
    if child.returncode != 0:
        raise RuntimeError("\n".join(line[:300] for line in lines[-10:]))
    own = [float(line.split()[1]) for line in lines if line.startswith("seconds ")]
    return own[0] if own else seconds, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("jpegs", type=Path, nargs="+", help="files, or folders of them")
    parser.add_argument("--weights", default="")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threshold", default="0.25", help="not for eval, which has its own")
    parser.add_argument("--count", type=int, default=1500, help="N")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="holds nightglass and detect_files")
    parser.add_argument("--other", help="another build of the command")
    parser.add_argument("--skip", nargs="+", default=[], help="front ends, as the table names them")
    options = parser.parse_args()
    jpegs = [jpeg for given in options.jpegs for jpeg in (sorted(given.glob("*.jpg")) if given.is_dir() else [given])]

    print(f"{CORES} cores, and files of {sum(jpeg.stat().st_size for jpeg in jpegs) // len(jpegs)} bytes\n")
    print("| Front end | Images a second | Of the command's | MiB at N | MiB at 10 N |\n|" + "---|" * 5)
    with tempfile.TemporaryDirectory() as folder:
        counts = options.count, SCALE * options.count
        small, large = (commands(options, make_dataset(Path(folder, str(n)), jpegs, n)) for n in counts)
        rates: dict[str, float] = {}
        for name, command in small.items():
            if isinstance(command, str):
                print(f"| {name} | skipped: {command} | | | |")
                continue
            try:
                runs = [(measure(command), measure(list(large[name]))) for _ in range(options.repeats)]
            except RuntimeError as error:
                print(f"| {name} | failed | | | |\n{error}", flush=True)
                continue
            (short, low), (long, high) = map(min, zip(*runs, strict=True))
            if long <= short:
                print(f"| {name} | lost in noise: raise --count | | {low:.0f} | {high:.0f} |", flush=True)
                continue
            rates[name] = (counts[1] - counts[0]) / (long - short)
            share = rates[name] / rates.get("command", float("nan"))
            print(f"| {name} | {rates[name]:.0f} | {share:.0%} | {low:.0f} | {high:.0f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        CHILDREN[sys.argv[2]][0](Job(*sys.argv[3:]))
    else:
        main()

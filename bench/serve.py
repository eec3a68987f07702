"""Measures the server under wrk: its rate against `detect` on the same pictures, and what it does when overloaded.

python bench/serve.py MODEL FOLDER_OF_JPEGS
"""

import argparse
import itertools
import json
import mmap
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SCRIPT = Path(__file__).with_suffix(".lua")
QUEUE = 64


@dataclass
class Load:
    seconds: float
    statuses: dict[str, int]
    lost: int
    longest_ms: float
    memory: list[float]

    def rate(self, status: str | None = None) -> float:
        return (self.statuses.get(status, 0) if status else sum(self.statuses.values())) / self.seconds


def resident_mib(process: int) -> float:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def in_process_rate(command: list[str], seconds: float) -> float:
    """The command decodes, detects and writes JSON, as the server does. Its start is not counted."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        for _ in range(20):
            process.stdout.readline()
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds and (line := process.stdout.readline()):
            assert b'"detections"' in line
            count += 1
        process.terminate()
    return count / elapsed


def wrk(url: str, pictures: Path, server: int, connections: int, seconds: int, pause_ms: int = 0) -> Load:
    """Also takes the server's memory at each fifth of the way."""
    options = f"-t1 -c{connections} -d{seconds} --timeout 30 -s".split()
    memory = []
    command = ["wrk", *options, str(SCRIPT), url, "--", str(pictures), str(pause_ms)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for _ in range(5):
            time.sleep(0.98 * seconds / 5)
            memory.append(resident_mib(server))
        return Load(**json.loads(process.communicate()[0].splitlines()[-1]), memory=memory)


def report_overload(title: str, load: Load, capacity: float) -> None:
    print(
        f"{title}: {load.rate():.0f} requests a second ({load.rate() / capacity:.1f} times its capacity), "
        f"{load.rate('200'):.0f} served; statuses {load.statuses}, {load.lost} lost, "
        f"longest {load.longest_ms:.0f} ms; MiB: {', '.join(f'{mib:.1f}' for mib in load.memory)}"
    )


def measure(options: argparse.Namespace, folder: Path) -> None:
    paths = [f"{path.resolve()}\n" for path in sorted(options.pictures.glob("*.jpg"))]
    once, repeated = folder / "once.txt", folder / "repeated.txt"
    once.write_text("".join(paths))
    repeated.write_text("".join(itertools.islice(itertools.cycle(paths), 20_000)))
    common = [options.model, "--device", options.device, "--json"]
    serve = [options.program, "serve", *common, "--port", "0", "--queue", str(QUEUE)]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            about = json.loads(server.stdout.readline())
            url = f"{about['url']}/v1/detect/{about['models'][0]}"
            rates = []
            for _ in range(options.rounds):
                alone = in_process_rate([options.program, "detect", *common, str(repeated)], options.seconds)
                load = wrk(url, once, server.pid, options.connections, options.seconds)
                assert (list(load.statuses), load.lost) == (["200"], 0), load
                rates.append(load.rate())
                print(f"in process {alone:.1f} a second, served {load.rate():.1f}: {load.rate() / alone:.0%}")
            if options.overload > 0:
                capacity, crowd = statistics.median(rates), 10 * QUEUE
                # Those that have a place in the queue wait there, and the others send the rest of the requests.
                pause_ms = int(1000 * (crowd - QUEUE) / (11 * capacity))
                report_overload("paced", wrk(url, once, server.pid, crowd, options.overload, pause_ms), capacity)
                report_overload("no pauses", wrk(url, once, server.pid, crowd, options.overload), capacity)
        finally:
            server.terminate()
    assert server.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--program", default="build/bin/nightglass")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--connections", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5, help="of each half of a round")
    parser.add_argument("--overload", type=int, default=20, help="seconds of each overload")
    with tempfile.TemporaryDirectory() as folder:
        measure(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()

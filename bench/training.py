#!/usr/bin/env python3
"""Times a whole `nightglass train`, from its start to its exit, and watches its memory.

bench/training.py [--binary FILE] DATA CFG [options of train]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PARTS = 4
SAMPLE_SECONDS = 0.25


def host_mib(pid: int) -> int:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * 4096 >> 20


def card_mib() -> int:
    """Of the whole first card, since a container does not see which process has what."""
    if shutil.which("nvidia-smi") is None:
        return 0
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.run(query, capture_output=True, text=True, check=True).stdout)


def peaks(samples: list[int]) -> list[int]:
    """The most in each part of the run."""
    return [max(samples[len(samples) * i // PARTS : len(samples) * (i + 1) // PARTS], default=0) for i in range(PARTS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", default=str(Path(__file__).resolve().parents[1] / "build/bin/nightglass"))
    parser.add_argument("train", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    host: list[int] = []
    card: list[int] = []
    with tempfile.TemporaryDirectory() as folder:
        out = [] if "--out" in options.train else ["--out", folder]
        start = time.monotonic()
        with subprocess.Popen([options.binary, "train", *options.train, *out, "--json"], stdout=subprocess.PIPE) as run:
            while True:
                try:
                    output, _ = run.communicate(timeout=SAMPLE_SECONDS)
                    break
                except subprocess.TimeoutExpired:
                    host.append(host_mib(run.pid))
                    card.append(card_mib())
        seconds = time.monotonic() - start
    if run.returncode != 0:
        sys.exit(run.returncode)

    result = json.loads(output)
    print(f"{result['iteration']} iterations in {seconds:.1f} s: {1000 * seconds / result['iteration']:.1f} ms each")
    print(f"Average loss {result['average_loss']:.3f}, best score {result.get('best_score')}")
    print(f"Peak MiB in each quarter of the run: host {peaks(host)}, card {peaks(card)}")


if __name__ == "__main__":
    main()

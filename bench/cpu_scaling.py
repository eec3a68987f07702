"""Times one caller on one thread and on several, beside what the machine gives to as many callers that share nothing.

That last figure is the ceiling: cores that share a cache, a memory bus or a host with others do not add up. The three
take short turns, so that a noisy moment hits them all. Prints a Markdown table with the milliseconds of the fastest
runs, which other tenants disturbed least, and the speed-up by those and by the medians.
"""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cpu import take_turns
from cpu_engines import load_nightglass
from networks import Floats, Network


def measure(network: Network, weights: Path, threads: int, runs: int) -> dict[str, float]:
    network.write_weights(weights)
    x = network.images(1)
    threaded = load_nightglass(network.cfg, weights, threads, x, "fp32")
    singles = [load_nightglass(network.cfg, weights, 1, x, "fp32") for _ in range(threads)]
    if not all(map(np.array_equal, threaded(), singles[0]())):
        raise SystemExit(f"{network.name}: the outputs depend on the number of threads")

    with ThreadPoolExecutor(threads - 1) as pool:

        def side_by_side() -> Sequence[Floats]:
            others = [pool.submit(single) for single in singles[1:]]
            return [*singles[0](), *(output for other in others for output in other.result())]

        steps = {"alone": singles[0], "threaded": threaded, "side by side": side_by_side}
        times = take_turns(steps, runs, rounds=max(runs // 3, 1), pause=0.005)
    median = {name: statistics.median(values) for name, values in times.items()}
    return {
        "1 thread": min(times["alone"]),
        f"{threads} threads": min(times["threaded"]),
        "Speed-up": min(times["alone"]) / min(times["threaded"]),
        "By medians": median["alone"] / median["threaded"],
        "Their ceiling": threads * median["alone"] / median["side by side"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=150)
    options = parser.parse_args()

    for cfg in options.cfg:
        network = Network(cfg)
        with tempfile.TemporaryDirectory() as folder:
            row = measure(network, Path(folder) / "model.weights", options.threads, options.runs)
        if cfg == options.cfg[0]:
            print("| Network |", " | ".join(row), "|\n|---|" + "---|" * len(row))
        print(f"| {network.name} |", " | ".join(f"{value:.3g}" for value in row.values()), "|", flush=True)


if __name__ == "__main__":
    main()

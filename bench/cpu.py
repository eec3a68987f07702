"""Times nightglass beside ONNX Runtime, OpenVINO, ncnn and MNN on the CPU.

Batch 1, from a tensor in host memory to the heads in host memory. The engines take turns, so that a noisy moment hits
them all. In bf16 and int8 the peer is OpenVINO, which is the fastest there. A peer that is absent, or cannot take a
network, is named and left out. Prints a Markdown table of median milliseconds.
"""

import argparse
import ctypes
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cpu_engines import FP32_PEERS, Step, load_darknet, load_nightglass, load_onnx_runtime, load_openvino
from networks import Network

TOLERANCES = {"fp32": 1e-4, "bf16": 5e-2, "int8": 0.25}


def leave_out_avx512() -> None:
    """Before an engine is loaded. Of the peers, only OpenVINO has such a switch."""
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    better_than_avx2 = (1 << 9) - 1  # as Highway numbers its targets
    ctypes.CDLL("libhwy.so.1")["_ZN3hwy14DisableTargetsEl"](ctypes.c_int64(better_than_avx2))


def take_turns(steps: dict[str, Step], runs: int, rounds: int = 5, pause: float = 0.3) -> dict[str, list[float]]:
    """Each run's milliseconds. The pause before a turn, in seconds, lets the last engine's threads stop spinning.

    A turn lasts at least as long as the pause, since cores take a while to come back to speed.
    """
    times: dict[str, list[float]] = {name: [] for name in steps}
    for turn in range(1, rounds + 1):
        for name, step in steps.items():
            time.sleep(pause)
            step()
            end = time.perf_counter() + pause
            while (start := time.perf_counter()) < end or len(times[name]) < runs * turn / rounds:
                step()
                times[name].append(1e3 * (time.perf_counter() - start))
    return times


def peak_mib(load: Callable[..., Step], *arguments: object) -> int:
    step = load(*arguments)
    step()
    step()
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) >> 10


def peak_mib_alone(load: Callable[..., Step], *arguments: object) -> int:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(peak_mib, (load, *arguments))


def measure(network: Network, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    """By "fp32", "fp32 peer" and so on."""
    from onnx_peer import write_onnx

    weights, model, x = folder / "model.weights", folder / "model.onnx", network.images(1)
    network.write_weights(weights)
    write_onnx(network, model)
    expected = load_onnx_runtime(model, options.threads, x)()
    steps: dict[str, Step] = {}
    for precision in options.precision:
        steps[precision] = load_nightglass(network.cfg, weights, options.threads, x, precision)
        if not (error := network.error(steps[precision](), expected)) <= TOLERANCES[precision]:
            raise SystemExit(f"{network.name}: in {precision} our outputs differ from ONNX Runtime's by {error:.2g}")
        only_openvino = precision != "fp32" or options.avx2
        for name, load in (
            {"OpenVINO": partial(load_openvino, precision=precision)} if only_openvino else FP32_PEERS
        ).items():
            try:
                steps[f"{precision} {name}"] = load(model, options.threads, x)
            except (ImportError, KeyError, ValueError) as reason:
                print(f"{network.name}: {name} is left out in {precision}: {reason!r}", file=sys.stderr)

    times = {name: statistics.median(runs) for name, runs in take_turns(steps, options.runs).items()}
    print(network.name, {name: round(ms, 2) for name, ms in times.items()}, file=sys.stderr)
    row: dict[str, float] = {}
    for precision in options.precision:
        row[precision] = times[precision]
        row[f"{precision} peer"] = min(ms for name, ms in times.items() if name.startswith(f"{precision} "))
    if options.darknet:
        row["Our MiB"] = peak_mib_alone(load_nightglass, network.cfg, weights, options.threads, x, "fp32")
        row["Darknet's MiB"] = peak_mib_alone(load_darknet, options.darknet.resolve(), network.cfg, weights, x)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=TOLERANCES, nargs="+", default=list(TOLERANCES))
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--darknet", type=Path, metavar="LIBDARKNET.so", help="also compare peak memory")
    parser.add_argument("--avx2", action="store_true", help="without AVX-512, beside OpenVINO")
    options = parser.parse_args()
    if options.avx2:
        leave_out_avx512()

    rows: list[dict[str, float]] = []
    for cfg in options.cfg:
        network = Network(cfg)
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(network, Path(folder), options))
        if len(rows) == 1:
            print("| Network |", " | ".join(rows[0]), "|\n|---|" + "---|" * len(rows[0]))
        figures = (f"{value:.3g}" if value < 100 else f"{value:.0f}" for value in rows[-1].values())
        print(f"| {network.name} {network.input[2]}x{network.input[1]} |", " | ".join(figures), "|", flush=True)

    def speed_up(ours: list[str], theirs: list[str]) -> str:
        ratios = (min(row[f"{p} peer"] for p in theirs) / min(row[p] for p in ours) for row in rows)
        return f"{statistics.geometric_mean(ratios):.2f}"

    print("\nOur speed over the best peer's, as a geometric mean")
    for precision in options.precision:
        print(f"{precision}:", speed_up([precision], [precision]))
    if {"fp32", "bf16"} <= set(options.precision):
        print("each at its default:", speed_up(["fp32"], ["fp32", "bf16"]))
    print("each at its fastest:", speed_up(options.precision, options.precision))


if __name__ == "__main__":
    main()

"""Times nightglass beside ONNX Runtime, OpenVINO and OpenCV on the CPU.

Batch 1, from a tensor in host memory to the heads in host memory. The engines take turns, so that a noisy moment hits
them all. In bf16 the only peer is OpenVINO. Prints a Markdown table of median milliseconds.
"""

import argparse
import ctypes
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from networks import Floats, Network

Step = Callable[[], Sequence[Floats]]
TOLERANCES = {"fp32": 1e-4, "bf16": 5e-2}


# Each engine is imported where it is loaded, so that a process that measures memory holds only one.


def load_nightglass(cfg: Path, weights: Path, threads: int, x: Floats, precision: str) -> Step:
    import nightglass

    model = nightglass.load(cfg, weights=weights, device="cpu", precision=precision, threads=threads)
    return lambda: model.forward(x)


def load_darknet(library: Path, cfg: Path, weights: Path, x: Floats) -> Step:
    os.dup2(2, 1)  # it prints as it loads, and this is a process of its own
    darknet = ctypes.CDLL(str(library))
    darknet.load_network_custom.restype = ctypes.c_void_p
    network = ctypes.c_void_p(darknet.load_network_custom(bytes(cfg), bytes(weights), 0, 1))

    def step() -> Sequence[Floats]:
        darknet.network_predict_ptr(network, ctypes.c_void_p(x.ctypes.data))
        return []

    return step


def load_onnx_runtime(model: Path, threads: int, x: Floats) -> Step:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"input": x})


def load_openvino(model: Path, threads: int, x: Floats, hint: str = "f32") -> Step:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": hint, "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True).to_tuple()


def load_opencv(model: Path, threads: int, x: Floats) -> Step:
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromONNX(str(model))
    names = net.getUnconnectedOutLayersNames()

    def step() -> Sequence[Floats]:
        net.setInput(x)
        return list(net.forward(names))

    return step


def leave_out_avx512() -> None:
    """Before an engine is loaded. ONNX Runtime has no such switch."""
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    os.environ["OPENCV_CPU_DISABLE"] = "AVX512-SKX"
    better_than_avx2 = (1 << 9) - 1  # as Highway numbers its targets
    ctypes.CDLL("libhwy.so.1")["_ZN3hwy14DisableTargetsEl"](ctypes.c_int64(better_than_avx2))


PEERS = {"ONNX Runtime": load_onnx_runtime, "OpenVINO": load_openvino, "OpenCV": load_opencv}


def take_turns(steps: dict[str, Step], runs: int, rounds: int = 5, pause: float = 0.3) -> dict[str, list[float]]:
    """Each run's milliseconds. The pause before a turn, in seconds, lets the last engine's threads stop spinning."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            time.sleep(pause)
            step()
            for _ in range(max(runs // rounds, 1)):
                start = time.perf_counter()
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
    from onnx_peer import write_onnx

    weights, model, x = folder / "model.weights", folder / "model.onnx", network.images(1)
    network.write_weights(weights)
    write_onnx(network, model)
    ours = network.cfg, weights, options.threads, x, options.precision
    if options.precision == "bf16":
        peers = {"OpenVINO": load_openvino(model, options.threads, x, "bf16")}
    else:
        names = ["OpenVINO", "OpenCV"] if options.avx2 else PEERS
        peers = {name: PEERS[name](model, options.threads, x) for name in names}
    steps = {"nightglass": load_nightglass(*ours), **peers}

    error = network.error(steps["nightglass"](), load_onnx_runtime(model, options.threads, x)())
    if not error <= TOLERANCES[options.precision]:
        raise SystemExit(f"{network.name}: our outputs differ from ONNX Runtime's by {error:.2g}")
    row = {name: statistics.median(times) for name, times in take_turns(steps, options.runs).items()}
    row["Speed-up"] = min(row[name] for name in peers) / row["nightglass"]
    row["Error"] = error
    row["Our MiB"] = peak_mib_alone(load_nightglass, *ours)
    if options.darknet:
        row["Darknet's MiB"] = peak_mib_alone(load_darknet, options.darknet.resolve(), network.cfg, weights, x)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=TOLERANCES, default="fp32")
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--darknet", type=Path, metavar="LIBDARKNET.so", help="also measure its peak memory")
    parser.add_argument("--avx2", action="store_true", help="without AVX-512, beside the peers that can do without it")
    options = parser.parse_args()
    if options.avx2:
        leave_out_avx512()

    speed_ups: list[float] = []
    for cfg in options.cfg:
        network = Network(cfg)
        with tempfile.TemporaryDirectory() as folder:
            row = measure(network, Path(folder), options)
        if not speed_ups:
            print("| Network |", " | ".join(row), "|\n|---|" + "---|" * len(row))
        figures = (f"{value:.3g}" if value < 100 else f"{value:.0f}" for value in row.values())
        print(f"| {network.name} {network.input[2]}x{network.input[1]} |", " | ".join(figures), "|", flush=True)
        speed_ups.append(row["Speed-up"])
    print(f"\nGeometric mean of the speed-ups over the fastest peer: {statistics.geometric_mean(speed_ups):.2f}")


if __name__ == "__main__":
    main()

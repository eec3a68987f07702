"""Times nightglass beside PyTorch on a CUDA GPU, in fp16.

The network alone is timed with its input and outputs on the device. PyTorch runs channels-last, with batch norm folded,
as one CUDA graph. "Frame" is ours alone: 1280x720 bytes in host memory to boxes. Prints a Markdown table of median
milliseconds.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from networks import Floats, Layer, Network
from torch.nn import functional

Forward = Callable[[torch.Tensor], list[torch.Tensor]]
TOLERANCE = 1e-2
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: functional.leaky_relu(x, 0.1),
    "relu": functional.relu,
    "mish": functional.mish,
    "swish": functional.silu,
    "logistic": torch.sigmoid,
}


def on_gpu(values: Floats, dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.from_numpy(values).to("cuda", dtype)
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def torch_layer(layer: Layer, dtype: torch.dtype) -> Callable[..., torch.Tensor]:
    size, stride, groups, shape = layer.number("size"), layer.number("stride"), layer.number("groups"), layer.shape
    activate = ACTIVATIONS[layer.activation]
    if layer.kernel is not None and layer.bias is not None:
        kernel, bias, padding = on_gpu(layer.kernel, dtype), on_gpu(layer.bias, dtype), layer.padding
        return lambda x: activate(functional.conv2d(x, kernel, bias, stride, padding, groups=groups))
    if layer.kind == "maxpool" and size % 2 == 0 and stride == 1:
        return lambda x: functional.max_pool2d(functional.pad(x, (0, 1, 0, 1), value=-1e4), size, 1)
    if layer.kind == "maxpool":
        return lambda x: functional.max_pool2d(x, size, stride, (size - 1) // 2)
    if layer.kind == "route":
        group = layer.number("group_id", 0)
        if len(layer.sources) == 1:
            return lambda x: x.chunk(groups, 1)[group]
        return lambda *parts: torch.cat([part.chunk(groups, 1)[group] for part in parts], 1)
    if layer.kind == "shortcut":
        return lambda x, y: activate(x + y)
    if layer.kind == "upsample":
        return lambda x: functional.interpolate(x, scale_factor=stride)
    if layer.kind == "reorg":
        blocks = (-1, shape[1] * stride, stride, shape[2] * stride, stride)
        return lambda x: x.reshape(len(x), *blocks).permute(0, 3, 5, 1, 2, 4).reshape(-1, *shape)
    return lambda x: x


def torch_network(network: Network, dtype: torch.dtype) -> Forward:
    steps = [(torch_layer(layer, dtype), layer.sources) for layer in network.layers]
    heads = [head.sources[0] for head in network.heads]

    def forward(x: torch.Tensor) -> list[torch.Tensor]:
        tensors = [x]
        for step, sources in steps:
            tensors.append(step(*[tensors[source + 1] for source in sources]))
        return [tensors[head + 1] for head in heads]

    return forward


def graph_ms(forward: Forward, x: torch.Tensor, runs: int) -> float:
    for _ in range(3):
        forward(x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward(x)
    times: list[float] = []
    for _ in range(runs):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop))
    return statistics.median(times)


def measure(network: Network, batch: int, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    def nightglass(command: str, *arguments: object) -> str:
        model = [network.cfg, "--weights", folder / "model.weights", "--device", "cuda", "--precision", "fp16"]
        words = [str(word) for word in (options.command, command, *model, *arguments)]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout

    x = network.images(batch)
    np.save(folder / "input.npy", x)
    nightglass("run", "--input", folder / "input.npy", "--output", folder)
    exact = [head.cpu().numpy() for head in torch_network(network, torch.float32)(on_gpu(x, torch.float32))]
    error = network.error([np.load(folder / f"output_{i}.npy") for i in range(len(exact))], exact)
    if not error <= TOLERANCE:
        raise SystemExit(f"{network.name}: our outputs differ from PyTorch's in fp32 by {error:.2g}")

    ours = json.loads(nightglass("bench", "--batch", batch, "--runs", options.runs, "--json"))
    forward = torch_network(network, torch.float16)
    if options.compile:
        torch.compiler.reset()
        forward = torch.compile(forward, dynamic=False)
    peer = graph_ms(forward, on_gpu(x, torch.float16), options.runs)
    ratio = peer / ours["network_ms"]
    return {
        "nightglass": ours["network_ms"],
        "PyTorch": peer,
        "Speed-up": ratio,
        "Error": error,
        "Frame": ours["frame_ms"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--compile", action="store_true", help="give PyTorch torch.compile too, which takes minutes")
    parser.add_argument("--command", default="build/bin/nightglass")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__, end="\n\n")
    print("| Network | Batch | nightglass | PyTorch | Speed-up | Error | Frame |\n|" + "---|" * 7)
    for cfg in options.cfg:
        network = Network(cfg)
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            network.write_weights(Path(folder) / "model.weights")
            for batch in options.batch:
                figures = " | ".join(
                    f"{value:.3g}" for value in measure(network, batch, Path(folder), options).values()
                )
                print(f"| {network.name} {network.input[2]}x{network.input[1]} | {batch} | {figures} |", flush=True)


if __name__ == "__main__":
    main()

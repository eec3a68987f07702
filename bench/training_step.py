"""Times nightglass's training beside PyTorch's bare step, which has a stand-in loss. Prints a Markdown table.

Both take the batch in one piece, at the cfg's size. On the CPU, in fp32, both start from a batch in memory, and the
times are medians. With --gpu, in bf16, PyTorch has its batch on the card already, while ours loads and augments real
pictures and saves checkpoints.
"""

import argparse
import contextlib
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from cpu import take_turns
from gpu import ACTIVATIONS, torch_layer
from networks import Layer, Network
from torch import nn

import nightglass as ng

WARM_UPS = 20


class Trainable(nn.Module):  # type: ignore[misc]
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.convolutions = nn.ModuleDict()
        for index, layer in enumerate(network.layers):
            if layer.kind == "convolutional":
                self.convolutions[str(index)] = self.convolution(layer)

    def convolution(self, layer: Layer) -> nn.Module:
        channels, filters = self.network.shape(layer.sources[0])[0], layer.shape[0]
        normalized = bool(layer.number("batch_normalize", 0))
        window = layer.number("size"), layer.number("stride"), layer.padding
        convolution = nn.Conv2d(channels, filters, *window, groups=layer.number("groups"), bias=not normalized)
        return nn.Sequential(convolution, nn.BatchNorm2d(filters)) if normalized else convolution

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tensors = [x]
        for index, layer in enumerate(self.network.layers):
            inputs = [tensors[source + 1] for source in layer.sources]
            if layer.kind == "convolutional":
                tensors.append(ACTIVATIONS[layer.activation](self.convolutions[str(index)](*inputs)))
            else:
                tensors.append(torch_layer(layer, x.dtype)(*inputs))
        return sum(tensors[head.sources[0] + 1].float().square().mean() for head in self.network.heads)


def torch_step(network: Network, batch: int, device: str, layout: torch.memory_format) -> Callable[[], None]:
    model = Trainable(network).to(device, memory_format=layout)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, weight_decay=5e-4, fused=True)
    x = torch.from_numpy(network.images(batch)).to(device).contiguous(memory_format=layout)

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(x)
        loss.backward()
        optimiser.step()

    return step


def on_cpu(network: Network, cfg: Path, options: argparse.Namespace) -> dict[str, float]:
    """PyTorch runs in both of its memory formats."""
    torch.set_num_threads(options.threads)
    cfg.write_text(re.sub(r"(?m)^batch *=.*", "", cfg.read_text()).replace("[net]", f"[net]\nbatch={options.batch}", 1))
    trainer = ng.Trainer(cfg, device="cpu", threads=options.threads)
    x, truths = network.images(options.batch), [[[0, 0.3, 0.4, 0.2, 0.3], [0, 0.7, 0.6, 0.4, 0.5]]] * options.batch
    steps: dict[str, Callable[[], Any]] = {
        "nightglass": lambda: trainer.step(x, truths),
        "PyTorch, channels-last": torch_step(network, options.batch, "cpu", torch.channels_last),
        "PyTorch, planar": torch_step(network, options.batch, "cpu", torch.contiguous_format),
    }
    return {name: statistics.median(times) for name, times in take_turns(steps, options.runs).items()}


def our_gpu_ms(data: Path, cfg: Path, iterations: int) -> float:
    """A mean, so that the checkpoints count."""
    times: list[float] = []

    def note_time(_: ng.TrainProgress) -> None:
        times.append(time.perf_counter())
        if len(times) == WARM_UPS + iterations:
            raise TimeoutError  # rather than a shorter run, which would squeeze the cfg's burn-in

    with contextlib.suppress(TimeoutError):
        ng.train(data, cfg, device="cuda", out=cfg.parent, progress=note_time)
    return 1000 * (times[WARM_UPS + iterations - 1] - times[WARM_UPS - 1]) / iterations


def torch_gpu_ms(step: Callable[[], None], steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start) / steps


def on_gpu(network: Network, cfg: Path, options: argparse.Namespace) -> dict[str, float]:
    info = ng.Trainer(cfg, device="cuda").info
    ours = our_gpu_ms(options.gpu, cfg, options.iterations)
    torch.backends.cudnn.benchmark = True
    torch.cuda.reset_peak_memory_stats()
    step = torch_step(network, info.batch, "cuda", torch.channels_last)
    torch_gpu_ms(step, 5)  # cuDNN chooses its kernels
    peer, peer_bytes = torch_gpu_ms(step, 20), torch.cuda.max_memory_allocated()
    return {"nightglass": ours, "PyTorch": peer, "Our MiB": info.bytes >> 20, "PyTorch's MiB": peer_bytes >> 20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, default=8, help="on the CPU; the GPU takes the cfg's")
    parser.add_argument("--threads", type=int, default=2, help="on the CPU")
    parser.add_argument("--runs", type=int, default=5, help="on the CPU")
    parser.add_argument("--gpu", type=Path, metavar="DATA", help="train on this dataset, on a CUDA GPU")
    parser.add_argument("--iterations", type=int, default=200, help="on the GPU")
    options = parser.parse_args()

    print(torch.cuda.get_device_name() if options.gpu else "CPU", "with PyTorch", torch.__version__, end="\n\n")
    for cfg in options.cfg:
        network = Network(cfg)
        with tempfile.TemporaryDirectory() as folder:
            whole = Path(folder) / cfg.name
            whole.write_text(re.sub(r"(?m)^(random|subdivisions) *=.*", "", cfg.read_text()))
            row = (on_gpu if options.gpu else on_cpu)(network, whole, options)
        if cfg == options.cfg[0]:
            print("| Network |", " | ".join(row), "|\n|---|" + "---|" * len(row))
        print(f"| {network.name} |", " | ".join(f"{round(value, 1):g}" for value in row.values()), "|", flush=True)


if __name__ == "__main__":
    main()

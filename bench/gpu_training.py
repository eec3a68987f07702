"""Times an iteration of nightglass's training beside PyTorch's bare step, on a CUDA GPU in bf16.

Ours loads and augments real pictures, takes the real loss and saves checkpoints. PyTorch's has its batch on the card
already, and a stand-in loss. Both take the cfg's batch in one piece at the cfg's size. Prints a Markdown table.
"""

import argparse
import contextlib
import re
import tempfile
import time
from pathlib import Path

import torch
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


def time_torch(network: Network, batch: int, steps: int) -> tuple[float, int]:
    """Milliseconds a step, and MiB."""
    torch.cuda.reset_peak_memory_stats()
    model = Trainable(network).to("cuda", memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, weight_decay=5e-4, fused=True)
    x = torch.rand(batch, *network.input, device="cuda").contiguous(memory_format=torch.channels_last)

    def run(count: int) -> float:
        for _ in range(count):
            optimiser.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(x)
            loss.backward()
            optimiser.step()
        torch.cuda.synchronize()
        return time.perf_counter()

    start = run(5)
    return 1000 * (run(steps) - start) / steps, torch.cuda.max_memory_allocated() >> 20


def time_ours(data: Path, cfg: Path, iterations: int) -> tuple[float, ng.TrainerInfo]:
    """Milliseconds an iteration, as a mean, so that the checkpoints count."""
    times: list[float] = []

    def note_time(_: ng.TrainProgress) -> None:
        times.append(time.perf_counter())
        if len(times) == WARM_UPS + iterations:
            raise TimeoutError  # rather than a shorter run, which would squeeze the cfg's burn-in

    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder) / cfg.name
        whole.write_text(re.sub(r"(?m)^(random|subdivisions) *=.*", "", cfg.read_text()))
        info = ng.Trainer(whole, device="cuda").info
        with contextlib.suppress(TimeoutError):
            ng.train(data, whole, device="cuda", out=folder, progress=note_time)
    return 1000 * (times[WARM_UPS + iterations - 1] - times[WARM_UPS - 1]) / iterations, info


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--iterations", type=int, default=200)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True

    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__, end="\n\n")
    print("| Network | nightglass | PyTorch | Our MiB | PyTorch's MiB |\n|" + "---|" * 5)
    for cfg in options.cfg:
        ours, info = time_ours(options.data, cfg, options.iterations)
        peer, peer_mib = time_torch(Network(cfg), info.batch, 20)
        print(f"| {cfg.stem} | {ours:.1f} | {peer:.1f} | {info.bytes >> 20} | {peer_mib} |", flush=True)


if __name__ == "__main__":
    main()

"""PyTorch's bare training step on a CUDA GPU in bf16, with its batch on the card already and a stand-in loss."""

import time

import torch
from gpu import ACTIVATIONS, torch_layer
from networks import Layer, Network
from torch import nn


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
    torch.backends.cudnn.benchmark = True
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

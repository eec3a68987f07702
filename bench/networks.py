"""A Darknet cfg with random weights, in a form that we and the peers can all be built from.

It is written apart from the engine, so that the peers' results are an independent check of what is timed.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

HEADS = ("yolo", "region")
SECTIONS = ("convolutional", "maxpool", "route", "shortcut", "upsample", "reorg", "dropout", *HEADS)


@dataclass
class Layer:
    kind: str
    options: dict[str, str]
    sources: list[int]
    """The layers that it reads; -1 is the network's input."""
    shape: tuple[int, int, int] = (0, 0, 0)
    kernel: Floats | None = None
    bias: Floats | None = None

    def number(self, key: str, default: int = 1) -> int:
        return int(self.options.get(key, default))

    @property
    def activation(self) -> str:
        return self.options.get("activation", "linear")

    @property
    def padding(self) -> int:
        return self.number("size") // 2 if self.number("pad", 0) else self.number("padding", 0)


class Network:
    def __init__(self, cfg: Path) -> None:
        (_, net), *sections = read_sections(cfg)
        self.cfg = cfg
        self.name = cfg.parent.name if cfg.stem == "model" else cfg.stem
        self.input = (int(net["channels"]), int(net["height"]), int(net["width"]))
        self.layers: list[Layer] = []
        random = np.random.default_rng(1)
        for index, (kind, options) in enumerate(sections):
            if kind not in SECTIONS:
                raise SystemExit(f"{cfg}: the peers are not set up for [{kind}]")
            links = [int(n) for n in options.get("layers", options.get("from", "")).split(",") if n]
            links = [n + index if n < 0 else n for n in links]
            layer = Layer(kind, options, links if kind == "route" else [index - 1, *links])
            layer.shape = self._output_shape(layer)
            if kind == "convolutional":
                following = next((k for k, _ in sections[index + 1 :] if k != "dropout"), "")
                self._draw_weights(layer, random, is_residual=following == "shortcut")
            self.layers.append(layer)
        self.heads = [layer for layer in self.layers if layer.kind in HEADS]

    def shape(self, index: int) -> tuple[int, int, int]:
        return self.input if index < 0 else self.layers[index].shape

    def images(self, batch: int) -> Floats:
        return np.random.default_rng(2).random((batch, *self.input), np.float32)

    def write_weights(self, path: Path) -> None:
        """Darknet's file, with batch norms that change nothing, since the peers get theirs folded."""
        with path.open("wb") as file:
            file.write(struct.pack("<iiiQ", 0, 2, 5, 0))
            for layer in self.layers:
                if layer.kernel is None or layer.bias is None:
                    continue
                file.write(layer.bias.tobytes())
                if layer.number("batch_normalize", 0):
                    file.write(np.repeat(np.array([1, 0, 1 - 1e-5], np.float32), len(layer.bias)).tobytes())
                file.write(layer.kernel.tobytes())

    def error(self, ours: Sequence[Floats], raw_heads: Sequence[Floats]) -> float:
        """The largest difference between our outputs and a peer's, as a share of the output's largest value."""
        expected = [activate_head(head, raw) for head, raw in zip(self.heads, raw_heads, strict=True)]
        return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, expected, strict=True)]))

    def _output_shape(self, layer: Layer) -> tuple[int, int, int]:
        channels, height, width = self.shape(layer.sources[0])
        stride = layer.number("stride")
        match layer.kind:
            case "convolutional":
                shrink = layer.number("size") - 2 * layer.padding
                return layer.number("filters"), (height - shrink) // stride + 1, (width - shrink) // stride + 1
            case "maxpool":
                return channels, (height - 1) // stride + 1, (width - 1) // stride + 1
            case "route":
                return sum(self.shape(n)[0] for n in layer.sources) // layer.number("groups"), height, width
            case "upsample":
                return channels, height * stride, width * stride
            case "reorg":
                return channels * stride**2, height // stride, width // stride
        return channels, height, width

    def _draw_weights(self, layer: Layer, random: np.random.Generator, *, is_residual: bool) -> None:
        size = layer.number("size")
        channels = self.shape(layer.sources[0])[0] // layer.number("groups")
        # Keeps every layer's output near 1: neither denormal, nor past the range of half precision.
        power = (1 if layer.activation == "linear" else 1.9) * (0.025 if is_residual else 1)
        spread = np.float32(np.sqrt(power / (channels * size * size)))
        layer.kernel = spread * random.standard_normal((layer.shape[0], channels, size, size), np.float32)
        layer.bias = random.standard_normal(layer.shape[0], np.float32) * np.float32(0.2)


def read_sections(cfg: Path) -> list[tuple[str, dict[str, str]]]:
    sections: list[tuple[str, dict[str, str]]] = []
    for raw in cfg.read_text().splitlines():
        line = "".join(raw.split("#")[0].split())
        if line.startswith("["):
            sections.append((line.strip("[]"), {}))
        elif "=" in line:
            key, _, value = line.partition("=")
            sections[-1][1].setdefault(key, value)
    return sections


def activate_head(head: Layer, raw: Floats) -> Floats:
    """What a detection layer makes of its input. The peers stop before this, which favours them."""
    fields = raw.reshape(len(raw), -1, 5 + head.number("classes"), *raw.shape[2:]).astype(np.float32)
    logistic = 1 / (1 + np.exp(-fields))
    if head.kind == "region":
        fields[:, :, 4] = logistic[:, :, 4]
        powers = np.exp(fields[:, :, 5:])
        fields[:, :, 5:] = powers / powers.sum(axis=2, keepdims=True)
    else:
        if not head.number("new_coords", 0):
            fields[:, :, :2], fields[:, :, 4:] = logistic[:, :, :2], logistic[:, :, 4:]
        scale = float(head.options.get("scale_x_y", 1))
        fields[:, :, :2] = fields[:, :, :2] * scale - (scale - 1) / 2
    return fields.reshape(raw.shape)

"""Descriptions of models and devices."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from . import _native


class Shape(NamedTuple):
    channels: int
    height: int
    width: int


@dataclass(frozen=True)
class LayerInfo:
    """A section of the cfg."""

    section: str
    details: str
    output: Shape
    bflops: float


@dataclass(frozen=True)
class ModelInfo:
    name: str
    cfg: Path | None
    """Absolute, as the other paths are. None for the embedded model."""
    weights: Path | None
    """None if embedded, generated or not found."""
    names_file: Path | None
    seeded_weights: bool
    warnings: tuple[str, ...]

    input: Shape
    layers: tuple[LayerInfo, ...] = field(repr=False)
    bflops: float
    detector: bool
    names: tuple[str, ...] = field(repr=False)
    letterbox: bool

    device: str
    """What "auto" came to: "cpu", "cuda:0"."""
    device_description: str
    precision: str
    threads: int
    max_contexts: int
    max_batch: int

    weights_bytes: int
    context_bytes: int
    """One caller needs this and the weights. Further contexts are made only when callers overlap."""
    max_bytes: int
    """The most that the model will ever hold on its device."""

    calibration: Path | None = None
    """None unless the precision is int8, or if it is made up."""
    made_up_calibration: bool = False
    int8_share: float = 0
    """Of the convolutions' arithmetic, from 0 to 1."""


def model_info(network: Any, names: tuple[str, ...], device: Any, int8: Any) -> ModelInfo:
    name, *files, seeded, messages, shape, rows, bflops, detector = network
    cfg, weights, names_file, calibration = (Path(file).absolute() if file else None for file in (*files, int8[0]))
    rest: Any = *device, calibration, *int8[1:]
    layers = tuple(LayerInfo(section, details, Shape(*output), cost) for section, details, output, cost in rows)
    return ModelInfo(
        name, cfg, weights, names_file, seeded, messages, Shape(*shape), layers, bflops, detector, names, *rest
    )


@dataclass(frozen=True)
class DeviceInfo:
    id: str
    """What `load` takes as `device`."""
    description: str
    problem: str
    """Why it cannot be used, and the remedy. Empty if it can."""
    precisions: tuple[str, ...]
    """The first is what "auto" picks."""
    total_bytes: int
    free_bytes: int


def devices() -> list[DeviceInfo]:
    """Every device, in the order that "auto" prefers. A back end with no usable device has an entry that says why."""
    return [DeviceInfo(*fields) for fields in _native.devices()]

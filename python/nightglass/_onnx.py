"""Export to ONNX."""

import warnings
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Literal

from . import _arguments, _native
from ._arguments import PathLike
from ._errors import ArgumentError, ModelWarning
from ._pull import Needs, locate

_OUTPUTS = ("heads", "boxes", "nms")  # in the order of onnx.h


@dataclass(frozen=True)
class OnnxTensor:
    name: str
    type: str
    """Either "float32" or "int32"."""
    shape: tuple[int, ...]
    """The first is -1, for any number of images."""


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    bytes: int
    opset: int
    inputs: tuple[OnnxTensor, ...]
    outputs: tuple[OnnxTensor, ...]


def export_onnx(
    model: PathLike,
    output: PathLike,
    outputs: Literal["heads", "boxes", "nms"] = "heads",
    *,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    size: tuple[int, int] | None = None,
    letterbox: bool | None = None,
    threshold: float = 0.25,
    nms: float = 0.45,
    max_detections: int = 300,
    precision: str = "auto",
    calibration: PathLike | None = None,
) -> OnnxFile:
    """Writes `model`, which is what `load` takes, as an ONNX file. The file appears whole or not at all.

    "heads" are what `Model.forward` gives, "boxes" is every box with its score for each class, and "nms" is what
    `Model.detect` gives with `letterbox`, `threshold` and `nms`, up to `max_detections`. `precision="int8"` writes
    the QDQ form, with a calibration as for `load`.
    """
    if _arguments.word("outputs", outputs) not in _OUTPUTS:
        raise ArgumentError(f'outputs is {outputs!r}; expected "heads", "boxes" or "nms"')
    path, weights = _arguments.path("output", output), _arguments.optional_path("weights", weights)
    options = (
        _arguments.optional_path("names", names),
        _arguments.optional_size(size),
        _arguments.optional_flag("letterbox", letterbox),
        _OUTPUTS.index(outputs),
        _arguments.number("threshold", threshold),
        _arguments.number("nms", nms),
        _arguments.integer("max_detections", max_detections),
        _arguments.word("precision", precision),
        _arguments.optional_path("calibration", calibration),
    )
    cfg = locate(_arguments.path("model", model), Needs.CFG if weights else Needs.MODEL)
    length, opset, inputs, results, messages = _native.export_onnx(cfg, path, locate(weights, Needs.WEIGHTS), *options)
    for message in messages:
        warnings.warn(message, ModelWarning, stacklevel=2)
    return OnnxFile(Path(path), length, opset, tuple(starmap(OnnxTensor, inputs)), tuple(starmap(OnnxTensor, results)))

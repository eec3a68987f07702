"""Calibration for int8."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _arguments, _native
from ._arguments import PathLike
from ._errors import ModelWarning
from ._images import ImageLike, to_input
from ._info import model_info
from ._pull import Needs, locate
from ._recipe import make_recipe


@dataclass(frozen=True)
class CalibrationFile:
    """It can stand wherever its path can."""

    path: Path
    images: int
    """Those that were used. Of many, that is a selection."""
    int8_layers: tuple[int, ...]
    float_layers: tuple[int, ...]
    """The convolutions that would lose too much in int8. Grouped ones are in neither list."""
    int8_share: float
    """Of the convolutions' arithmetic, from 0 to 1."""
    error: float
    """How far int8 moves the scores and boxes, relative to their size."""
    detector: bool
    score_before: float | None
    """With `data`: Darknet's mAP at an overlap of 0.5, or a classifier's top-1, in fp32."""
    score_after: float | None

    def __fspath__(self) -> str:
        return str(self.path)


def quantize(
    model: PathLike,
    images: ImageLike | Iterable[ImageLike],
    output: PathLike | None = None,
    weights: PathLike | None = None,
    size: tuple[int, int] | None = None,
    data: PathLike | None = None,
    *,
    names: PathLike | None = None,
    letterbox: bool | None = None,
    tolerance: float = 0.05,
    threads: int | None = None,
    bgr: bool = False,
    ignore_exif: bool = False,
    progress: Callable[[str, int, int], object] | None = None,
) -> CalibrationFile:
    """Makes the calibration that `precision="int8"` needs, from pictures like those that the model will see.

    `model` is what `load` takes. `images` are what `Model.detect` takes, or folders, list files and video files.
    Without `output`, the file goes beside the weights, where `load` finds it. `data` adds the scores before and after.
    Layers stay in float until the error is within `tolerance`. `progress` gets the name of a pass, the steps that are
    done, and their total.
    """
    if progress is not None and not callable(progress):
        raise _arguments.wrong_type("progress", progress, "a function")
    weights = _arguments.optional_path("weights", weights)
    ignore_exif, bgr = _arguments.flag("ignore_exif", ignore_exif), _arguments.flag("bgr", bgr)
    options = (
        _arguments.optional_path("names", names),
        _arguments.optional_size(size),
        _arguments.optional_path("data", data),
        _arguments.optional_flag("letterbox", letterbox),
        _arguments.number("tolerance", tolerance),
        _arguments.count_or_zero("threads", threads),
        ignore_exif,
    )
    output = _arguments.optional_path("output", output)
    cfg = locate(_arguments.path("model", model), Needs.CFG if weights else Needs.MODEL)
    weights = locate(weights, Needs.WEIGHTS)
    recipe = make_recipe(cfg, weights or None, names, "cpu", "fp32", 1, size, None, None, None, None)
    channels = model_info(*_native.inspect(cfg, recipe.options())).input.channels
    inputs = [to_input(image, channels, bgr, ignore_exif) for image in _several(images)]
    path, *fields, messages = _native.quantize(cfg, inputs, output, progress, weights, *options)
    for message in messages:
        warnings.warn(message, ModelWarning, stacklevel=2)
    return CalibrationFile(Path(path), *fields)


def _several(images: Any) -> Iterable[Any]:
    is_one = isinstance(images, (str, bytes, bytearray, memoryview)) or len(getattr(images, "shape", range(4))) < 4
    return images if isinstance(images, Iterable) and not is_one else [images]

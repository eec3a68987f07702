"""TensorFlow's combined non-max suppression, on the arrays of any library."""

import builtins
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _arguments, _arrays, _native
from ._errors import ArgumentError, ArgumentTypeError, DeviceError, MemoryError


class CombinedNms(NamedTuple):
    """M rows for each image, best first. The rows past an image's valid count are zero. The names are TensorFlow's."""

    nmsed_boxes: Any
    """float32 [B, M, 4]"""
    nmsed_scores: Any
    """float32 [B, M]"""
    nmsed_classes: Any
    """float32 [B, M]"""
    valid_detections: Any
    """int32 [B]"""


def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: int,
    max_total_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    device: str | None = None,
) -> CombinedNms:
    """Suppresses overlapping boxes for each image and class. `boxes` is [B, N, 1 or C, 4] and `scores` is [B, N, C].

    It runs where the inputs are, unless `device` names another. The results are the inputs' kind of array, on their
    device. For CUDA arrays of PyTorch and CuPy, the work is enqueued on the current stream and nothing waits.
    """
    options = _native.NmsOptions(
        _arguments.integer("max_output_size_per_class", max_output_size_per_class),
        _arguments.integer("max_total_size", max_total_size),
        _arguments.number("iou_threshold", iou_threshold),
        _arguments.number("score_threshold", score_threshold),
        _arguments.flag("pad_per_class", pad_per_class),
        _arguments.flag("clip_boxes", clip_boxes),
        "" if device is None else _arguments.device(device),
    )
    where = _arrays.device_of(boxes)
    if (elsewhere := _arrays.device_of(scores)) != where:
        raise ArgumentError(f"boxes are on {where} and scores on {elsewhere}; expected both on one device")
    if where == "cpu":
        return CombinedNms(*map(_converter_from_host(boxes), _with_numpy(boxes, scores, options)))
    if not where.startswith("cuda:"):
        raise DeviceError(f"boxes and scores are on {where}; expected host or CUDA memory. Copy them to the host first")
    for module, name, run in ("torch", "Tensor", _with_torch), ("cupy", "ndarray", _with_cupy):
        if _arrays.is_instance(boxes, module, name) and _arrays.is_instance(scores, module, name):
            return CombinedNms(*run(boxes, scores, options))
    return CombinedNms(*_through_cupy(boxes, scores, options, int(where.removeprefix("cuda:"))))


def _outputs(library: Any, boxes: Any, scores: Any, options: _native.NmsOptions, **place: Any) -> list[Any]:
    rows = _native.nms_rows(tuple(boxes.shape), tuple(scores.shape), options)
    images = boxes.shape[0]
    shapes = (images, rows, 4), (images, rows), (images, rows)
    floats = [library.empty(shape, dtype=library.float32, **place) for shape in shapes]
    return [*floats, library.empty((images,), dtype=library.int32, **place)]


def _with_numpy(boxes: Any, scores: Any, options: _native.NmsOptions) -> list[Any]:
    boxes, scores = _arrays.floats_on_host("boxes", boxes), _arrays.floats_on_host("scores", scores)
    try:
        outputs = _outputs(np, boxes, scores, options)
    except builtins.MemoryError as error:
        raise MemoryError(f"no room for the results: {error}. Lower max_total_size") from None
    _native.nms(boxes.shape, scores.shape, options, [a.ctypes.data for a in (boxes, scores, *outputs)], "cpu", 0)
    return outputs


def _with_torch(boxes: Any, scores: Any, options: _native.NmsOptions) -> list[Any]:
    torch = sys.modules["torch"]
    if boxes.is_complex() or scores.is_complex():
        raise ArgumentTypeError(f"boxes hold {boxes.dtype} and scores {scores.dtype}; expected real numbers")
    boxes, scores = (tensor.detach().float().contiguous() for tensor in (boxes, scores))
    outputs = _outputs(torch, boxes, scores, options, device=boxes.device)
    stream = torch.cuda.current_stream(boxes.device)
    # If they were made on another stream, their memory must still not be reused before this one has read it.
    boxes.record_stream(stream)
    scores.record_stream(stream)
    addresses = [tensor.data_ptr() for tensor in (boxes, scores, *outputs)]
    _native.nms(tuple(boxes.shape), tuple(scores.shape), options, addresses, str(boxes.device), stream.cuda_stream)
    return outputs


def _with_cupy(boxes: Any, scores: Any, options: _native.NmsOptions) -> list[Any]:
    cupy = sys.modules["cupy"]
    if "c" in (boxes.dtype.kind, scores.dtype.kind):
        raise ArgumentTypeError(f"boxes hold {boxes.dtype} and scores {scores.dtype}; expected real numbers")
    with boxes.device:
        # CuPy reuses memory only on the stream that it was allocated for, so any copy made here outlives the work.
        boxes, scores = (array.astype(cupy.float32, order="C", copy=False) for array in (boxes, scores))
        outputs = _outputs(cupy, boxes, scores, options)
        addresses = [array.data.ptr for array in (boxes, scores, *outputs)]
        stream = cupy.cuda.get_current_stream().ptr
        _native.nms(boxes.shape, scores.shape, options, addresses, f"cuda:{boxes.device.id}", stream)
    return outputs


def _through_cupy(boxes: Any, scores: Any, options: _native.NmsOptions, index: int) -> list[Any]:
    """DLPack shares memory, but has no way to allocate it or to wait for a stream. CuPy supplies both."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError:
        raise DeviceError(f"CUDA arrays of type {type(boxes).__name__} need CuPy. Install it") from None
    with cupy.cuda.Device(index):
        outputs = _with_cupy(cupy.from_dlpack(_for_cupy(boxes)), cupy.from_dlpack(_for_cupy(scores)), options)
        cupy.cuda.get_current_stream().synchronize()  # their owner may reuse the inputs once they are given back
        if _arrays.is_instance(boxes, "tensorflow", "Tensor"):
            return [sys.modules["tensorflow"].experimental.dlpack.from_dlpack(out.__dlpack__()) for out in outputs]
        return list(map(_dlpack_importer(boxes), outputs))


def _for_cupy(array: Any) -> Any:
    """TensorFlow refuses the stream that CuPy names, so CuPy gets a capsule."""
    if _arrays.is_instance(array, "tensorflow", "Tensor"):
        return sys.modules["tensorflow"].experimental.dlpack.to_dlpack(array)
    return array


def _converter_from_host(like: Any) -> Callable[[Any], Any]:
    if _arrays.is_instance(like, "tensorflow", "Tensor"):
        return lambda array: sys.modules["tensorflow"].convert_to_tensor(array)
    return np.asarray if isinstance(like, np.ndarray) else _dlpack_importer(like)


def _dlpack_importer(like: Any) -> Callable[[Any], Any]:
    """The `from_dlpack` of the library that `like` is from. Where there is none, arrays stay as they are."""
    libraries = [sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(like).__mro__]
    if hasattr(like, "__array_namespace__"):
        libraries.insert(0, like.__array_namespace__())
    importers = (getattr(library, "from_dlpack", None) for library in libraries)
    return next(filter(None, importers), lambda array: array)

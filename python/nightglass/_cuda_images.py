"""Other libraries' images in a GPU's memory, which a model reads in place."""

import sys
from typing import Any

from . import _arrays, _native
from ._errors import ArgumentError, ArgumentTypeError
from ._images import check_shape

# DLPack's numbers for streams and for types.
_NO_WAIT, _LEGACY_STREAM, _PER_THREAD_STREAM = -1, 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class OnStream:
    """An array on a GPU, with the stream of the thread that made this. That stream's work so far writes it."""

    def __init__(self, array: Any) -> None:
        self.array = array
        try:
            self.capsule, self.stream, self._stream_owner = _export(array)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentTypeError(f"the image cannot be read as an array: {error}") from error


def with_current_streams(images: Any) -> Any:
    """For an image or a list that another thread will give to a model. Each thread has a current stream of its own."""
    if isinstance(images, (list, tuple)):
        return [OnStream(image) if _is_on_cuda(image) else image for image in images]
    return OnStream(images) if _is_on_cuda(images) else images


def _is_on_cuda(image: Any) -> bool:
    return _arrays.device_of(image).startswith("cuda")


def to_cuda_input(image: Any, device: str, channels: int, bgr: bool) -> _native.CudaImage | None:
    """None unless the image is on a CUDA GPU. `device` and `channels` are the model's."""
    if not (where := _arrays.device_of(image.array if isinstance(image, OnStream) else image)).startswith("cuda"):
        return None
    if where != device:
        raise ArgumentError(
            f"the image is on {where}; expected host memory, or that of the model's device, which is {device}. "
            f'Load the model with device="{where}", or copy the image, as with .cpu()'
        )
    exported = image if isinstance(image, OnStream) else OnStream(image)
    given = _native.CudaImage(exported.capsule, bgr, exported.stream)
    shape, kind, bits = given.describe()
    check_shape(tuple(shape), channels)
    if (dtype := f"{_KINDS.get(kind, 'type')}{bits}") not in ("uint8", "uint16", "float32"):
        raise ArgumentTypeError(f"the image holds {dtype}; expected uint8, uint16 or float32. Convert it on the GPU")
    return given


def _export(image: Any) -> tuple[object, int, object]:
    """A DLPack capsule, the stream after whose work it is ready, and what keeps that alive. Floats become float32."""
    if _arrays.is_instance(image, "torch", "Tensor"):
        torch = sys.modules["torch"]
        tensor = image.detach().float() if image.is_floating_point() else image
        return torch.to_dlpack(tensor), torch.cuda.current_stream(image.device).cuda_stream, None
    if _arrays.is_instance(image, "cupy", "ndarray"):
        with image.device:
            array = image.astype("float32", copy=False) if image.dtype.kind == "f" else image
            stream = sys.modules["cupy"].cuda.get_current_stream()
            # That one would be another stream on the thread that reads a list's images.
            if stream.ptr == _PER_THREAD_STREAM:
                return array.__dlpack__(stream=_LEGACY_STREAM), _LEGACY_STREAM, None
            return array.__dlpack__(stream=_NO_WAIT), stream.ptr, stream
    if _arrays.is_instance(image, "tensorflow", "Tensor"):  # it refuses a stream, and waits by itself
        return sys.modules["tensorflow"].experimental.dlpack.to_dlpack(image), _LEGACY_STREAM, None
    return image.__dlpack__(stream=_LEGACY_STREAM), _LEGACY_STREAM, None

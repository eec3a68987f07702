"""Other libraries' arrays. None of those libraries is imported: a caller who has such an array has done that."""

import contextlib
import operator
import sys
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ._arguments import wrong_type
from ._errors import ArgumentError, ArgumentTypeError

# DLPack's device types.
_HOST = (1, 3, 11)  # ordinary, and pinned by CUDA or ROCm
_CUDA = (2, 13)  # ordinary, and managed


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...


def is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def device_of(array: Any) -> str:
    """Where it is: "cpu", "cuda:N", or some other device."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return "cpu"
    if is_instance(array, "torch", "Tensor"):
        return str(array.device)
    kind, index = array.__dlpack_device__()
    if kind in _HOST:
        return "cpu"
    return f"cuda:{index}" if kind in _CUDA else f"DLPack device {int(kind)}:{index}"


def on_host(name: str, array: Any) -> NDArray[Any]:
    """The same memory as a NumPy array."""
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if (device := device_of(array)) != "cpu":
        raise ArgumentError(f"{name} is on {device}; expected host memory. Copy it there first, as with .cpu()")
    if is_instance(array, "torch", "Tensor"):
        array = array.detach()
        if array.is_floating_point():
            array = array.float()  # NumPy has no bfloat16
    try:
        has_only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
        return np.from_dlpack(array) if has_only_dlpack else np.asarray(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentTypeError(f"{name} cannot be read as an array: {error}") from error


def can_download(array: Any) -> bool:
    return is_instance(array, "torch", "Tensor") or is_instance(array, "cupy", "ndarray")


def downloaded(array: Any) -> Any:
    """A copy in host memory, if it is on a GPU and its library is known."""
    if is_instance(array, "torch", "Tensor"):
        return array.detach().cpu()
    return array.get() if is_instance(array, "cupy", "ndarray") else array


def allocation(array: Any) -> tuple[int, int]:
    """The identity and the size of the memory that an array keeps alive, which for a view is more than its own."""
    size = 0
    while array is not None:
        owner = array
        if isinstance(array, np.ndarray):
            # DLPack hides the owner. The strides still show how long its rows are.
            size = max(size, array.nbytes, *map(abs, map(operator.mul, array.shape, array.strides)))
        elif is_instance(array, "torch", "Tensor"):
            return array.untyped_storage().data_ptr(), array.untyped_storage().nbytes()
        elif is_instance(array, "cupy", "ndarray"):
            return array.data.mem.ptr, array.data.mem.size
        else:
            with contextlib.suppress(TypeError, ValueError, BufferError):
                size = max(size, memoryview(array).nbytes)
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return id(owner), size


def floats_on_host(name: str, array: Any) -> NDArray[np.float32]:
    """As float32 in C order. It is copied only if it is not that already."""
    values = on_host(name, array)
    if values.dtype.kind not in "fiu":
        raise wrong_type(name, array, "an array of real numbers")
    values = np.asarray(values, np.float32, order="C")
    return values if values.flags.aligned else values.copy()

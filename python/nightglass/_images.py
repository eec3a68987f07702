"""Everything that callers may pass as an image."""

import os
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arguments, _arrays, _native
from ._arguments import INT_MAX, PathLike
from ._errors import ArgumentError, ArgumentTypeError, InputError


class SupportsArrayInterface(Protocol):
    @property
    def __array_interface__(self) -> Any: ...


class Image:
    """A picture that `draw` or `crops` made. `numpy.asarray` gives its pixels: height x width x 3, uint8, RGB."""

    __slots__ = ("__weakref__", "_original", "_pixels")

    def __init__(self, pixels: NDArray[np.uint8], original: str = "") -> None:
        self._pixels = pixels
        self._original = original

    @property
    def width(self) -> int:
        return int(self._pixels.shape[1])

    @property
    def height(self) -> int:
        return int(self._pixels.shape[0])

    def save(self, path: PathLike) -> None:
        """Writes JPEG, PNG, WebP or PPM, by the extension, whole or not at all, and never over the file drawn on."""
        _native.write_image(_checked(self._pixels, 3), _arguments.path("path", path), getattr(self, "_original", ""))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._pixels, dtype) if copy else np.asarray(self._pixels, dtype)

    def __repr__(self) -> str:
        return f"<nightglass.Image {self.width}x{self.height}>"


ImageLike: TypeAlias = (
    PathLike | bytes | bytearray | memoryview | Image | NDArray[Any] | SupportsArrayInterface | _arrays.SupportsDLPack
)

_UINT8 = np.dtype(np.uint8)
_EXIF_ORIENTATION = 0x0112


# What the extension takes: a file's name, its contents, pixels and whether blue comes first, or an image on a GPU.
HostInput: TypeAlias = bytes | NDArray[np.uint8] | tuple[NDArray[Any], bool]
Input: TypeAlias = HostInput | _native.CudaImage


def demo_image() -> bytes:
    """A JPEG file of blood cells, for trying the model "demo"."""
    return _native.demo_image()


def to_pixels(image: Any, channels: int, bgr: bool, ignore_exif: bool) -> tuple[NDArray[Any], bool]:
    given = to_input(_arrays.downloaded(image), channels, bgr, ignore_exif)
    return given if isinstance(given, tuple) else (_native.read_image(given, ignore_exif), False)


def to_input(image: Any, channels: int, bgr: bool, ignore_exif: bool) -> HostInput:
    """`channels` are the network's, which an array may have however many."""
    if isinstance(image, np.ndarray):
        array = image
    elif isinstance(image, (str, os.PathLike)):
        return _arguments.encoded_path("image", image)
    elif isinstance(image, Image):
        return _checked(np.asarray(image), channels), False
    elif _arrays.is_instance(image, "PIL.Image", "Image"):
        return _checked(_from_pil(image, ignore_exif), channels), False
    elif any(hasattr(image, protocol) for protocol in ("__dlpack__", "__array__", "__array_interface__")):
        array = _arrays.on_host("the image", image)
    else:
        array = _from_buffer(image)
    if array.ndim == 1 and array.itemsize == 1:
        return np.ascontiguousarray(array).view(np.uint8)
    return _checked(array, channels), bgr


def _from_buffer(image: Any) -> NDArray[Any]:
    try:
        return np.asarray(memoryview(image))
    except (TypeError, ValueError):
        raise _arguments.wrong_type("the image", image, "a path, encoded bytes, a PIL image or an array") from None


def _checked(array: NDArray[Any], channels: int) -> NDArray[Any]:
    if type(array) is not np.ndarray:
        array = np.asarray(array)
    check_shape(array.shape, channels)
    pixels = array[:, :, np.newaxis] if array.ndim == 2 else array
    return pixels if pixels.dtype == _UINT8 else _wide_samples(pixels)


def check_shape(shape: tuple[int, ...], channels: int) -> None:
    has_channels = len(shape) == 2 or (len(shape) == 3 and (shape[2] <= 4 or shape[2] == channels))
    if not has_channels or 0 in shape or max(shape) > INT_MAX:
        raise _wrong_shape(shape, channels)


def _wrong_shape(shape: tuple[int, ...], channels: int) -> ArgumentError:
    message = f"the image's shape is {shape}; expected (height, width) or (height, width, channels)"
    if 0 in shape:
        message += ", with at least one pixel"
    elif len(shape) == 3 and shape[0] in (1, 3, 4, channels):
        message += ". Its channels seem to come first: pass image.transpose(1, 2, 0), or permute(1, 2, 0) in PyTorch"
    elif len(shape) == 3:
        message += f", with 1 to 4 channels or the network's {channels}"
    elif len(shape) == 4:
        message += ". For several images, pass a list"
    return ArgumentError(message)


def _wide_samples(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        return np.require(pixels, np.uint16, "A")
    if pixels.dtype.kind != "f":
        raise ArgumentTypeError(f"the image holds {pixels.dtype}; expected uint8, uint16 or floats. Use astype")
    return np.require(pixels, np.float32, "A")


def _from_pil(image: Any, ignore_exif: bool) -> NDArray[Any]:
    try:
        pixels = _pil_samples(image)
    except (OSError, SyntaxError, ValueError) as error:  # Pillow decodes on first use
        raise InputError(f"{getattr(image, 'filename', '') or 'the PIL image'}: {error}") from error
    return pixels if ignore_exif else _upright(pixels, _orientation(image))


def _pil_samples(image: Any) -> NDArray[Any]:
    if image.mode == "I":  # as Pillow opens some 16-bit files
        pixels = np.asarray(image)
        if pixels.size and (pixels.min() < 0 or pixels.max() > 65535):
            raise ValueError(f"its values are {pixels.min()} to {pixels.max()}; expected 0 to 65535")
        return pixels.astype(np.uint16)
    if image.mode in ("L", "LA", "RGB", "RGBA", "RGBX", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    plain_mode = {"1": "L", "La": "LA", "RGBa": "RGBA", "P": "RGBA", "PA": "RGBA"}.get(image.mode, "RGB")
    return np.asarray(image.convert(plain_mode))


def _orientation(image: Any) -> object:
    try:
        return image.getexif().get(_EXIF_ORIENTATION)
    except Exception:  # broken EXIF data loses no pixels, and Pillow has many errors for it
        return None


def _upright(pixels: NDArray[Any], orientation: object) -> NDArray[Any]:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels

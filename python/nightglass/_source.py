"""What a result remembers of its image, so that it can be drawn later. Stored pickles name these classes."""

import contextlib
import os
import weakref
from collections import OrderedDict
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _native
from ._errors import ArgumentError
from ._images import to_input

# Results keep callers' memory alive up to about this much in all, so that those of a whole video can be collected.
KEPT_BYTES = 256 << 20

_GONE = "this result no longer has its image, since it was pickled, many others were kept after it, or it is on a GPU"


class Reading(NamedTuple):
    """The arguments that `to_input` takes after the image."""

    channels: int
    bgr: bool
    ignore_exif: bool


class Source:
    """A file, with its `file_version` or 0. Without a file, nothing can be drawn."""

    __slots__ = ("_version", "file", "reading")

    def __init__(self, file: Any, version: int, reading: Reading) -> None:
        self.file, self._version, self.reading = file, version, reading

    def image(self) -> Any:
        if self.file is None:
            raise _cannot_draw(_GONE)
        if self._version and self._version != _native.file_version(self.file):
            raise _cannot_draw(f"{self.file} has changed or is gone since this result was made")
        return self.file

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self.file, 0, self.reading)


def source_in_memory(image: Any, given: Any, reading: Reading) -> Source:
    if not isinstance(given, _native.CudaImage):
        return MemorySource(image, given, reading)
    return MemorySource(image, image, reading) if _arrays.can_download(image) else Source(None, 0, reading)


class MemorySource(Source):
    """The array that the network read. Once there is no room to keep that, the caller's object, while it lives."""

    __slots__ = ("__weakref__", "_array", "_buffer", "_original", "_probe")

    def __init__(self, image: Any, given: Any, reading: Reading) -> None:
        array, bgr = given if isinstance(given, tuple) else (given, reading.bgr)
        name = getattr(image, "filename", None)  # of a PIL image
        super().__init__(Path(os.fsdecode(name)).absolute() if name else None, 0, reading._replace(bgr=bgr))
        key, size = _arrays.allocation(array)
        if size > KEPT_BYTES > 64 * array.nbytes:  # a small part of what is too large to keep
            key, size = _arrays.allocation(array := _copy(array))
        self._original = weakref.ref(image) if type(image).__weakrefoffset__ else None
        self._array, self._probe = array, _probe(array)
        self._buffer: _Buffer | None = _buffer_for(key, size)
        self._buffer.users.add(self)
        while _Buffer.total > KEPT_BYTES and len(_Buffer.oldest_first) > 1:
            _release_oldest()

    def image(self) -> Any:
        if (array := self._array) is None:
            if (original := self._original and self._original()) is None:
                raise _cannot_draw(_GONE)
            given: Any = to_input(_arrays.downloaded(original), *self.reading)
            array = given[0] if isinstance(given, tuple) else given
        array = _as_host_array(array)
        now, before = np.atleast_3d(_probe(array), _as_host_array(self._probe))
        # A caller may have drawn on it, but the next frame of a camera changes most pixels.
        if now.shape != before.shape or (now != before).mean() > 0.5:
            raise _cannot_draw("this result's image has been overwritten since it was made")
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (None, 0, self.reading)

    def release(self) -> None:
        self._array = self._buffer = None


def _cannot_draw(reason: str) -> ArgumentError:
    return ArgumentError(f"{reason}. Pass the image to draw")


def _probe(array: Any) -> Any:
    """A grid of at most 8 x 8 pixels. That of an array on a GPU stays there."""
    return _copy(array[tuple(slice(None, None, side // 8 + 1) for side in array.shape[:2])])


def _copy(array: Any) -> Any:
    return array.copy() if hasattr(array, "copy") else array.detach().clone()


def _as_host_array(array: Any) -> NDArray[Any]:
    return _arrays.on_host("the image", _arrays.downloaded(array))


class _Buffer:
    """Memory that results keep alive. A crop keeps its whole frame, and many crops of one frame count once."""

    # Each use of these is one atomic step, so that no lock can be caught by a fork.
    oldest_first: ClassVar["OrderedDict[int, weakref.ref[_Buffer]]"] = OrderedDict()
    total = 0

    def __init__(self, key: int, size: int) -> None:
        self.key, self.size = key, size
        self.users: weakref.WeakSet[MemorySource] = weakref.WeakSet()
        _Buffer.total += size

    def __del__(self) -> None:
        type(self).total -= self.size  # at exit, the module's names may be gone
        self.oldest_first.pop(self.key, None)


def _buffer_for(key: int, size: int) -> _Buffer:
    """It becomes the newest."""
    known = _Buffer.oldest_first.pop(key, None)
    buffer = (known and known()) or _Buffer(key, size)
    _Buffer.oldest_first[key] = weakref.ref(buffer)
    return buffer


def _release_oldest() -> None:
    with contextlib.suppress(KeyError):  # another thread was first
        oldest = _Buffer.oldest_first.popitem(last=False)[1]()
        while oldest and oldest.users:
            oldest.users.pop().release()

"""Frames with their detections, and writing a video."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arguments, _native
from ._arguments import PathLike
from ._counts import ObjectCounts, Shapes
from ._errors import ArgumentError, TimeoutError, VideoWarning
from ._images import ImageLike, to_pixels
from ._results import Detections
from ._source import MemorySource, Reading


@dataclass(frozen=True)
class VideoInfo:
    name: str
    """The source without its passwords."""
    width: int
    height: int
    frame_rate: float
    frames: int | None
    """What a file's header leads one to expect."""
    live: bool


class Frame(np.ndarray[Any, np.dtype[np.uint8]]):
    """A height x width x 3 RGB array that knows its place in the video. It is the caller's to keep or to change."""

    index: int
    """From 0. Dropped frames have their numbers too."""
    time: float
    """Seconds since frame 0."""
    dropped: int
    """The frames of a live source that were passed over so far."""

    def __array_finalize__(self, source: object) -> None:
        if isinstance(source, Frame):
            vars(self).update(vars(source))

    def __array_wrap__(self, array: Any, context: object = None, return_scalar: bool = False) -> Any:
        """What is computed from a frame is a plain array or number."""
        return np.asarray(array)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return _frame, (np.asarray(self), self.index, self.time, self.dropped)


def _frame(pixels: Any, index: int, time: float, dropped: int) -> Frame:
    frame: Frame = pixels.view(Frame)
    frame.index, frame.time, frame.dropped = index, time, dropped
    return frame


def encode_source(source: object) -> bytes:
    """No message may quote the source, which may hold a password."""
    if isinstance(source, int | np.integer):
        return str(_arguments.integer("the camera's number", source, 0, 999)).encode()
    if isinstance(source, str | bytes | os.PathLike):
        with contextlib.suppress(UnicodeError):
            if b"\0" not in (encoded := os.fsencode(source)):
                return encoded
        raise ArgumentError("source has characters that no path or address can have")
    raise _arguments.wrong_type("source", source, "a path, an address or a camera's number")


class Stream:
    """What `Model.stream` returns: an iterator of `(frame, found)`. It closes at its end or with its last reference."""

    def __init__(
        self, arguments: tuple[Any, ...], class_names: Sequence[str], reading: Reading, shapes: Shapes | None
    ) -> None:
        """`shapes` is None without tracking."""
        self._notices: list[str] = []
        self._notify = self._notices.append
        self._native: _native.Stream | None = _native.Stream(self._notify, *arguments)
        self._class_names = class_names
        self._reading = reading
        self._lock = threading.Lock()
        self._shapes = shapes
        self.info = VideoInfo(*self._native.info())
        self.counts = shapes.nothing_yet if shapes else ObjectCounts()
        """Up to the last frame that was returned."""

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> tuple[Frame, Detections]:
        while native := self._native:
            with self._lock:
                try:
                    fields = native.next()
                except TimeoutError:
                    continue
                finally:
                    while self._notices:
                        warnings.warn(self._notices.pop(0), VideoWarning, stacklevel=2)
            if fields is None:
                break
            pixels, index, time, dropped, columns, track_ids, counted = fields
            frame = _frame(pixels, index, time, dropped)
            source = MemorySource(frame, pixels, self._reading)
            found = Detections(*columns, self._class_names, source, None, (pixels.shape[1], pixels.shape[0]))
            if self._shapes:
                found.track_ids = track_ids
                found.counts = self.counts = self._shapes.counts(counted, self._class_names)
            return frame, found
        self.close()
        raise StopIteration

    def close(self) -> None:
        """Lets go of the source. Any thread may call this, and a loop over the stream then ends."""
        native, self._native = self._native, None
        if native:
            native.stop()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<nightglass.Stream {self.info.name!r}, {self.info.width}x{self.info.height}>"


class VideoWriter:
    """Writes .mp4, .mov, .mkv, .webm or .avi, by the extension. The first frame makes the file and sets its size."""

    def __init__(self, path: PathLike, frame_rate: float = 25) -> None:
        self._path = _arguments.path("path", path)
        self._frame_rate = _arguments.number("frame_rate", frame_rate)
        self._native: _native.VideoWriter | None = None
        self._closed = False
        self._lock = threading.Lock()

    def write(self, image: ImageLike, time: float | None = None, *, bgr: bool = False) -> None:
        """Adds a copy of the image. `time` is in seconds; without it, the frame follows the last at the frame rate."""
        pixels, blue_first = to_pixels(image, 3, _arguments.flag("bgr", bgr), False)
        seconds = None if time is None else _arguments.number("time", time)
        with self._lock:
            if self._closed:
                raise ArgumentError(f"{self._path}: is closed, so no frame can be added")
            if self._native is None:
                self._native = _native.VideoWriter(self._path, _native.Size(*pixels.shape[1::-1]), self._frame_rate)
            self._native.write(pixels, blue_first, seconds)

    def close(self) -> None:
        """Completes the file."""
        self._end(_native.VideoWriter.finish)

    def _end(self, how: Callable[[_native.VideoWriter], None]) -> None:
        with self._lock:
            native, self._native, self._closed = self._native, None, True
            if native:
                how(native)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """After an error, an earlier file of this name stays. Ctrl-C or an exit is how a recording usually ends."""
        self._end(_native.VideoWriter.cancel if isinstance(error, Exception) else _native.VideoWriter.finish)

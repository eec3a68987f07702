"""What `detect` and `classify` return."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arguments, _arrays, _native
from ._arguments import PathLike
from ._counts import ClassNames, ObjectCounts
from ._errors import ArgumentError
from ._images import Image, ImageLike, to_pixels
from ._source import Reading, Source

_ROWS_IN_REPR = 5


class Box(NamedTuple):
    """In pixels of the source image, and not clipped to it."""

    left: float
    top: float
    width: float
    height: float


class Detection(NamedTuple):
    class_id: int
    name: str
    score: float
    box: Box


class Classification(NamedTuple):
    class_id: int
    name: str
    score: float


class Names(list[str]):
    """A list of class names. Comparing it with one name gives a mask, as with an array."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


class Classifications(list[Classification]):
    """Best first. `in` also takes a class's name."""

    def __contains__(self, wanted: object) -> bool:
        return _contains(self, wanted)


def _contains(entries: Iterable[Detection | Classification], wanted: object) -> bool:
    if not isinstance(wanted, str | tuple):
        raise _arguments.wrong_type("what `in` looks for", wanted, "a class's name or an entry")
    return any(wanted in (entry, entry.name) for entry in entries)


class _Numbers(dict[int, str]):
    """The names of classes that have none."""

    def __missing__(self, class_id: int) -> str:
        return str(class_id)


_NUMBERS = _Numbers()
_NO_SOURCE = Source(None, 0, Reading(3, False, False))
_NO_COUNTS = ObjectCounts()
_FLOAT32, _INT32, _INT64 = map(np.dtype, (np.float32, np.int32, np.int64))


def _column(name: str, given: Any, dtype: np.dtype[Any], shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Without a `shape`, it is one row of any length."""
    column = given
    if type(given) is not np.ndarray or given.dtype is not dtype:
        try:
            values = _arrays.on_host(name, given) if hasattr(given, "__dlpack__") else np.asarray(given)
            with np.errstate(all="ignore"):
                column = values.astype(dtype)
        except (TypeError, ValueError):
            raise _arguments.wrong_type(name, given, "an array of numbers") from None
        if dtype is not _FLOAT32 and (column != values).any():
            raise ArgumentError(f"{name} holds {values[column != values][0]}; expected whole numbers")
    if column.shape == shape or (shape is None and column.ndim == 1):
        return np.asarray(column)
    if shape and column.size == shape[0] == 0:
        return np.empty(shape, dtype)
    expected = f"{shape}, with a row for each score" if shape else "(N,)"
    raise ArgumentError(f"the shape of {name} is {column.shape}; expected {expected}")


def _require_names(class_ids: NDArray[np.int32], names: ClassNames) -> None:
    known = names if isinstance(names, Mapping) else range(len(names))
    for class_id in class_ids.tolist():
        if class_id not in known:
            raise ArgumentError(f"class_ids holds {class_id}; expected one of the {len(names)} in class_names")


class Detections:
    """What was found in one image: an entry for each box and class, best first.

    An integer index gives a `Detection`. A slice, a mask or an array of indices gives `Detections`. `in` takes a name.
    """

    __slots__ = ("_class_names", "_size", "_source", "boxes", "class_ids", "counts", "scores", "track_ids")

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike,
        class_ids: ArrayLike,
        class_names: ClassNames | None = None,
        source: Source | None = None,
        track_ids: ArrayLike | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        """From any detector's arrays. Without `class_names`, classes are named by number. `size` is the image's."""
        self.scores: NDArray[np.float32] = _column("scores", scores, _FLOAT32, None)
        count = len(self.scores)
        self.boxes: NDArray[np.float32] = _column("boxes", boxes, _FLOAT32, (count, 4))
        """N x 4: left, top, width, height."""
        self.class_ids: NDArray[np.int32] = _column("class_ids", class_ids, _INT32, (count,))
        self.track_ids = None if track_ids is None else _column("track_ids", track_ids, _INT64, (count,))
        """From a tracker. An id is negative while its track is unconfirmed."""
        self.counts = _NO_COUNTS
        """At lines and in zones, up to this frame."""
        self._class_names = _NUMBERS if class_names is None else class_names
        self._source = source or _NO_SOURCE
        self._size = size
        if source is None and class_names is not None:
            _require_names(self.class_ids, class_names)

    def _with(self, boxes: Any, scores: Any, class_ids: Any, track_ids: Any) -> "Detections":
        """Other entries for the same image, which need no checks."""
        other = Detections.__new__(Detections)
        other.boxes, other.scores, other.class_ids, other.track_ids = boxes, scores, class_ids, track_ids
        other.counts, other._class_names = self.counts, self._class_names
        other._source, other._size = self._source, self._size
        return other

    @property
    def names(self) -> Names:
        """The name of each entry's class."""
        return Names(self._class_names[class_id] for class_id in self.class_ids.tolist())

    def draw(self, image: ImageLike | None = None, *, bgr: bool | None = None) -> Image:
        """An RGB copy of the image with labelled boxes. `image` and `bgr` are by default those given to `detect`."""
        pixels, original = self._pixels(image, bgr)
        track_ids = [] if self.track_ids is None else self.track_ids.tolist()
        lines = [(count.line.points, count.classes) for count in self.counts.lines]
        zones = [(count.zone.points, count.classes) for count in self.counts.zones]
        return Image(_native.draw(*pixels, list(self), track_ids, lines, zones), original)

    def crops(self, image: ImageLike | None = None, *, bgr: bool | None = None) -> list[Image]:
        """An RGB copy of each box, clipped to the image. The arguments are those of `draw`."""
        pixels, original = self._pixels(image, bgr)
        return [Image(_native.crop(*pixels, box), original) for box in self.boxes.tolist()]

    def save_labels(self, path: PathLike, format: str | None = None, *, size: tuple[int, int] | None = None) -> None:
        """Writes the clipped boxes as "yolo" (.txt), "coco" (.json) or "voc" (.xml), by default by the extension.

        Labels that a person made or edited are never replaced: that is an OutputError. Detections that were made from
        arrays need the image's `size`: (width, height).
        """
        if (size := self._size if size is None else size) is None:
            raise ArgumentError("these detections do not know their image's size; expected size=(width, height)")
        target = _arguments.path("path", path)
        picture = Path(self._source.file).name if self._source.file else f"{Path(target).stem}.jpg"
        known = self._class_names
        if isinstance(known, Mapping):
            last = max([*known, *self.class_ids.tolist()], default=-1)
            known = [known.get(class_id, str(class_id)) for class_id in range(last + 1)]
        if len(self) and self.class_ids.min() < 0:
            raise ArgumentError(f"a class is {self.class_ids.min()}; expected 0 or more")
        chosen = None if format is None else _arguments.word("format", format)
        _native.save_labels(target, picture, _native.Size(*_arguments.size(size)), list(self), list(known), chosen)

    def _pixels(self, image: ImageLike | None, bgr: bool | None) -> tuple[tuple[NDArray[Any], bool], str]:
        """With the file that they come from, which nothing made of them may replace."""
        if image is None and self._source is _NO_SOURCE:
            raise ArgumentError("these detections were made from arrays, so they have no image. Pass the image")
        reading = self._source.reading
        if bgr is not None:
            reading = reading._replace(bgr=_arguments.flag("bgr", bgr))
        pixels = to_pixels(self._source.image() if image is None else image, *reading)
        original = image if isinstance(image, str | os.PathLike) else self._source.file
        return pixels, str(Path(original).absolute()) if original else ""

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        boxes = map(Box._make, self.boxes.tolist())
        return map(Detection, self.class_ids.tolist(), self.names, self.scores.tolist(), boxes)

    def __contains__(self, wanted: object) -> bool:
        return _contains(self, wanted)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | Sequence[SupportsIndex] | NDArray[Any]) -> "Detections": ...
    def __getitem__(self, index: Any) -> "Detection | Detections":
        # NumPy would take True or None as a new axis. Indexing by rows also copies, so a part does not keep the whole.
        if isinstance(index, str) or (rows := np.arange(len(self))[index]).ndim > 1:
            expected = 'a number, a slice, indices, or a mask such as found.names == "dog"'
            raise _arguments.wrong_type("the index", index, expected)
        boxes, scores, class_ids = self.boxes[rows], self.scores[rows], self.class_ids[rows]
        if scores.ndim == 0:
            return Detection(int(class_ids), self._class_names[int(class_ids)], float(scores), Box(*boxes.tolist()))
        return self._with(boxes, scores, class_ids, None if self.track_ids is None else self.track_ids[rows])

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Detections) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        names_in_use = dict(zip(self.class_ids.tolist(), self.names, strict=True))
        fields = self.boxes, self.scores, self.class_ids, names_in_use, self._source, self.track_ids, self._size
        return Detections, fields, (None, {"counts": self.counts}) if any(self.counts) else None

    def __repr__(self) -> str:
        # Adding 0 turns -0 into 0.
        rows = [
            f"{name} {score:.2f} at ({', '.join(f'{round(side, 0) + 0:.0f}' for side in box)})"
            for _, name, score, box in self[:_ROWS_IN_REPR]
        ]
        if len(self) > len(rows):
            rows.append(f"and {len(self) - len(rows)} more")
        return f"<nightglass.Detections: {'; '.join(rows) or 'none'}>"

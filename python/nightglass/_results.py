"""What `detect` and `classify` return."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _native
from ._images import Image, ImageLike, to_pixels
from ._source import Source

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


class Detections:
    """What was found in one image: an entry for each box and class, best first.

    An integer index gives a `Detection`. A slice, a mask or an array of indices gives `Detections`. `in` takes a name.
    """

    __slots__ = ("_class_names", "_source", "boxes", "class_ids", "scores")

    def __init__(
        self,
        boxes: NDArray[np.float32],
        scores: NDArray[np.float32],
        class_ids: NDArray[np.int32],
        class_names: Sequence[str] | Mapping[int, str],
        source: Source,
    ) -> None:
        self.boxes = boxes
        """N x 4: left, top, width, height."""
        self.scores = scores
        self.class_ids = class_ids
        self._class_names = class_names
        self._source = source

    @property
    def names(self) -> Names:
        """The name of each entry's class."""
        return Names(self._class_names[class_id] for class_id in self.class_ids.tolist())

    def draw(self, image: ImageLike | None = None, *, bgr: bool | None = None) -> Image:
        """An RGB copy of the image with labelled boxes. `image` and `bgr` are by default those given to `detect`."""
        reading = self._source.reading
        if bgr is not None:
            reading = reading._replace(bgr=_arguments.flag("bgr", bgr))
        pixels = to_pixels(self._source.image() if image is None else image, *reading)
        original = image if isinstance(image, str | os.PathLike) else self._source.file
        return Image(_native.draw(*pixels, list(self)), str(Path(original).absolute()) if original else "")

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
        return Detections(boxes, scores, class_ids, self._class_names, self._source)

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Detections) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        names_in_use = dict(zip(self.class_ids.tolist(), self.names, strict=True))
        return Detections, (self.boxes, self.scores, self.class_ids, names_in_use, self._source)

    def __repr__(self) -> str:
        rows = [
            f"{name} {score:.2f} at ({', '.join(f'{side:z.0f}' for side in box)})"
            for _, name, score, box in self[:_ROWS_IN_REPR]
        ]
        if len(self) > len(rows):
            rows.append(f"and {len(self) - len(rows)} more")
        return f"<nightglass.Detections: {'; '.join(rows) or 'none'}>"

"""What `detect` and `classify` return."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _native
from ._errors import ArgumentError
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


class Detections:
    """What was found in one image: an entry for each box and class, best first.

    An integer index gives a `Detection`. A slice, a mask or an array of indices gives `Detections`.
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
    def names(self) -> list[str]:
        """The name of each entry's class."""
        return [self._class_names[class_id] for class_id in self.class_ids.tolist()]

    def draw(self, image: ImageLike | None = None, *, bgr: bool | None = None) -> Image:
        """An RGB copy of the image with labelled boxes. `image` and `bgr` are by default those given to `detect`."""
        if image is None and (image := self._source.image()) is None:
            raise ArgumentError(
                "this result no longer has its image, since it was pickled or many others were kept after it. "
                "Pass the image to draw"
            )
        reading = self._source.reading
        if bgr is not None:
            reading = reading._replace(bgr=_arguments.flag("bgr", bgr))
        return Image(_native.draw(*to_pixels(image, *reading), list(self)))

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        boxes = map(Box._make, self.boxes.tolist())
        return map(Detection, self.class_ids.tolist(), self.names, self.scores.tolist(), boxes)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | Sequence[SupportsIndex] | NDArray[Any]) -> "Detections": ...
    def __getitem__(self, index: Any) -> "Detection | Detections":
        boxes, scores, class_ids = self.boxes[index], self.scores[index], self.class_ids[index]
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

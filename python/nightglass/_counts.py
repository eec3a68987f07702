"""Lines and zones, and what was counted at them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments, _native
from ._errors import ArgumentError

ClassNames: TypeAlias = Sequence[str] | Mapping[int, str]
_Points: TypeAlias = tuple[tuple[float, float], ...]


def _points(name: str, coordinates: tuple[ArrayLike, ...], expected: str) -> _Points:
    try:
        values = np.asarray(coordinates, np.float64)
    except (TypeError, ValueError):
        raise _arguments.wrong_type(name, coordinates, expected) from None
    if values.size % 2 or (values.squeeze().ndim > 1 and values.squeeze().shape[1:] != (2,)):
        raise ArgumentError(f"{name} has {values.size} numbers that do not pair up as x and y; expected {expected}")
    return tuple((x, y) for x, y in values.reshape(-1, 2).tolist())


@dataclass(frozen=True, init=False)
class Line:
    """`Line(x1, y1, x2, y2)` or `Line((x1, y1), (x2, y2))`, in pixels.

    Forward is rightwards for a line drawn from the top down, and upwards for one drawn from left to right.
    """

    points: _Points

    def __init__(self, *coordinates: ArrayLike) -> None:
        points = _points("a line", coordinates, "x1, y1, x2, y2")
        if len(points) != 2:
            raise ArgumentError(f"a line has {2 * len(points)} numbers; expected x1, y1, x2, y2")
        _native.validate_line(points)
        object.__setattr__(self, "points", points)


@dataclass(frozen=True, init=False)
class Zone:
    """A polygon: `Zone([(x1, y1), (x2, y2), (x3, y3), ...])` or `Zone(x1, y1, x2, ...)`, in pixels."""

    points: _Points

    def __init__(self, *coordinates: ArrayLike) -> None:
        points = _points("a zone", coordinates, "x and y of at least 3 corners")
        _native.validate_zone(points)
        object.__setattr__(self, "points", points)


class LineClass(NamedTuple):
    class_id: int
    name: str
    forward: int
    backward: int


class ZoneClass(NamedTuple):
    class_id: int
    name: str
    entries: int
    occupancy: int
    """Inside now."""
    seconds: float
    """Spent inside, by all together."""


class LineCount(NamedTuple):
    line: Line
    forward: int
    backward: int
    classes: tuple[LineClass, ...]


class ZoneCount(NamedTuple):
    zone: Zone
    entries: int
    occupancy: int
    seconds: float
    classes: tuple[ZoneClass, ...]


class ObjectCounts(NamedTuple):
    """Since the first frame, in the order in which the lines and zones were given."""

    lines: tuple[LineCount, ...] = ()
    zones: tuple[ZoneCount, ...] = ()


_Shape = TypeVar("_Shape", Line, Zone)


def _several(name: str, given: object, kind: type[_Shape]) -> tuple[_Shape, ...]:
    shapes = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(shape, kind) for shape in shapes):
        raise _arguments.wrong_type(name, given, f"a list of nightglass.{kind.__name__}")
    return shapes


class Shapes:
    """The lines and zones of one counter, on their way to the extension and back."""

    def __init__(self, lines: object, zones: object) -> None:
        self._lines, self._zones = _several("lines", lines, Line), _several("zones", zones, Zone)
        self.points = [line.points for line in self._lines], [zone.points for zone in self._zones]
        self.nothing_yet = self.counts(([()] * len(self._lines), [()] * len(self._zones)), ())

    def counts(self, rows: tuple[Any, Any], names: ClassNames) -> ObjectCounts:
        lines, zones = [], []
        for line, found in zip(self._lines, rows[0], strict=True):
            crossed = tuple(LineClass(row[0], names[row[0]], *row[1:]) for row in found)
            lines.append(LineCount(line, sum(c.forward for c in crossed), sum(c.backward for c in crossed), crossed))
        for zone, found in zip(self._zones, rows[1], strict=True):
            met = tuple(ZoneClass(row[0], names[row[0]], *row[1:]) for row in found)
            totals = sum(c.entries for c in met), sum(c.occupancy for c in met), sum(c.seconds for c in met)
            zones.append(ZoneCount(zone, *totals, met))
        return ObjectCounts(tuple(lines), tuple(zones))

"""Following and counting the boxes of any detector."""

from collections.abc import Iterable

from . import _arguments, _native
from ._counts import Line, ObjectCounts, Shapes, Zone
from ._errors import ArgumentError
from ._results import Detections


def _options(frame_rate: object, threshold: object, max_gap: object) -> _native.TrackerOptions:
    number = _arguments.number
    return _native.TrackerOptions(
        number("frame_rate", frame_rate), number("threshold", threshold), number("max_gap", max_gap)
    )


class Tracker:
    """An online tracker for one video.

    A box that scores no more than `threshold` can continue a track, but starts none. An object that is not seen keeps
    its id for `max_gap` seconds.
    """

    def __init__(self, frame_rate: float = 30, *, threshold: float = 0.25, max_gap: float = 2) -> None:
        self._native = _native.Tracker(_options(frame_rate, threshold, max_gap))

    def update(self, found: Detections, time: float | None = None) -> Detections:
        """The same entries with `track_ids`, and with the boxes of tracks smoothed.

        Call it for each frame, also one without boxes. `time` is in seconds, and by default follows the frame rate.
        """
        if not isinstance(found, Detections):
            raise _arguments.wrong_type("found", found, "nightglass.Detections(boxes, scores, class_ids)")
        seconds = None if time is None else _arguments.number("time", time)
        boxes, track_ids = self._native.update(found.boxes, found.scores, found.class_ids, seconds)
        return found._with(boxes, found.scores, found.class_ids, track_ids)


class Counter:
    """Counts the objects of one video at lines and in zones. `frame_rate` and `max_gap` are those of the tracker."""

    def __init__(
        self, lines: Iterable[Line] = (), zones: Iterable[Zone] = (), frame_rate: float = 30, *, max_gap: float = 2
    ) -> None:
        self._shapes = Shapes(lines, zones)
        self._native = _native.Counter(*self._shapes.points, _options(frame_rate, 0, max_gap))
        self._names: dict[int, str] = {}
        self.counts = self._shapes.nothing_yet

    def update(self, tracked: Detections, time: float | None = None) -> ObjectCounts:
        """As `Tracker.update`, with what that returned. It also sets `tracked.counts`, so that they are drawn."""
        if not isinstance(tracked, Detections):
            raise _arguments.wrong_type("tracked", tracked, "what Tracker.update returns")
        if tracked.track_ids is None:
            raise ArgumentError("these detections have no track_ids; expected what Tracker.update returns")
        seconds = None if time is None else _arguments.number("time", time)
        self._names.update(zip(tracked.class_ids.tolist(), tracked.names, strict=True))
        rows = self._native.update(tracked.boxes, tracked.scores, tracked.class_ids, tracked.track_ids, seconds)
        self.counts = tracked.counts = self._shapes.counts(rows, self._names)
        return self.counts

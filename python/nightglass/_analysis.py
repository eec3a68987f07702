"""Where a model fails, as `evaluate` finds it. Boxes are in pixels of the upright image."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._results import Box, Classification, Detection


class OperatingPoint(NamedTuple):
    """How the detections with a score above `threshold` do."""

    threshold: float
    precision: float
    recall: float
    f1: float


class ConfusionCell(NamedTuple):
    """For a detector, the number of classes stands for the background."""

    labelled: int
    predicted: int
    cases: int


class LabelledBox(NamedTuple):
    class_id: int
    name: str
    box: Box


@dataclass(frozen=True)
class JudgedBox:
    """A label, a detection, or one of each that belong together."""

    verdict: Literal["confused", "missed", "false_positive", "right"]
    label: LabelledBox | None
    detection: Detection | None


@dataclass(frozen=True)
class WorstImage:
    source: Path
    width: int
    height: int
    right: int
    missed: int
    false_positives: int
    confused: int
    boxes: tuple[JudgedBox, ...] = field(repr=False)
    """At most 500, the mistakes first."""


@dataclass(frozen=True)
class SuspectLabel:
    """A likely mistake in the labels."""

    kind: Literal["missing_label", "wrong_class", "loose_box", "duplicate", "nothing_there"]
    source: Path
    label_file: Path | None
    label: LabelledBox | None
    detection: Detection | None
    twin: LabelledBox | None
    """Of a duplicate: the label that it repeats."""


class SuspectCounts(NamedTuple):
    missing_label: int = 0
    wrong_class: int = 0
    loose_box: int = 0
    duplicate: int = 0
    nothing_there: int = 0


@dataclass(frozen=True)
class MisclassifiedImage:
    source: Path
    class_id: int
    """The labelled one."""
    name: str
    predicted: Classification


def dense_matrix(cells: Iterable[ConfusionCell], side: int) -> NDArray[np.int64]:
    matrix = np.zeros((side, side), np.int64)
    for labelled, predicted, cases in cells:
        matrix[labelled, predicted] = cases
    return matrix


def best_fields(point: Any) -> dict[str, Any]:
    names = ("best_threshold", "best_precision", "best_recall", "best_f1")
    return dict(zip(names, point, strict=True)) if point else {}


def detector_fields(
    best: Any, curve: Any, cells: Any, worst: Any, suspects: Any, counts: Any, sizes: Any
) -> dict[str, Any]:
    return best_fields(best) | {
        "threshold_curve": tuple(starmap(OperatingPoint, curve)),
        "confusion_cells": tuple(starmap(ConfusionCell, cells)),
        "worst_images": tuple(starmap(_worst_image, worst)),
        "suspect_labels": tuple(starmap(_suspect_label, suspects)),
        "suspect_counts": SuspectCounts(**counts),
        "truths_by_size": sizes,
    }


def classifier_fields(cells: Any, worst: Any) -> dict[str, Any]:
    return {
        "confusion_cells": tuple(starmap(ConfusionCell, cells)),
        "worst_images": tuple(starmap(_misclassified_image, worst)),
    }


def _worst_image(source: str, width: int, height: int, counts: Any, rows: Any) -> WorstImage:
    right, missed, false_positives, confused = counts
    boxes = tuple(JudgedBox(verdict, _label(label), _detection(found)) for verdict, label, found in rows)
    return WorstImage(Path(source), width, height, right, missed, false_positives, confused, boxes)


def _suspect_label(kind: Any, source: str, label_file: str, label: Any, found: Any, twin: Any) -> SuspectLabel:
    file = Path(label_file) if label_file else None
    return SuspectLabel(kind, Path(source), file, _label(label), _detection(found), _label(twin))


def _misclassified_image(source: str, class_id: int, name: str, predicted: Any) -> MisclassifiedImage:
    return MisclassifiedImage(Path(source), class_id, name, Classification(*predicted))


def _label(row: Any) -> LabelledBox | None:
    return LabelledBox(row[0], row[1], Box(*row[2])) if row else None


def _detection(row: Any) -> Detection | None:
    return Detection(row[0], row[1], row[2], Box(*row[3])) if row else None

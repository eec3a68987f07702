"""Datasets, and work on their labelled images."""

import os
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _analysis, _arguments, _native
from ._analysis import ConfusionCell, MisclassifiedImage, OperatingPoint, SuspectCounts, SuspectLabel, WorstImage
from ._arguments import PathLike
from ._errors import DatasetWarning
from ._pull import Needs, locate


@dataclass(frozen=True)
class Problem:
    """Something wrong in the files, once or many times over."""

    severity: Literal["note", "warning", "error"]
    kind: str
    """What the cases share. Empty if it stands alone."""
    count: int
    messages: tuple[str, ...]
    """Of the first thousand cases, each with its file and line."""
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Truth(NamedTuple):
    """A labelled object: its centre and size, as fractions of the upright image."""

    class_id: int
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Example:
    """An image, and what is in it."""

    image: Path
    size: tuple[int, int]
    label_file: Path | None
    class_id: int | None
    """For a classifier."""
    truths: tuple[Truth, ...]
    difficult: tuple[Truth, ...]
    """Objects that count neither for nor against a detector."""
    crowds: tuple[Truth, ...]


class Dataset:
    """Labelled images: a folder, a data.yaml, a COCO file, or Darknet's .data file or list.

    Every image is decoded once, and an InputError lists all that is wrong. `names` is a file that replaces the class
    names. Without a validation split, a fifth of the images is `held_out` as one.
    """

    def __init__(
        self, path: PathLike, names: PathLike | None = None, *, threads: int | None = None, ignore_exif: bool = False
    ) -> None:
        given = _arguments.path("path", path)
        self._native = _native.read_dataset(
            given,
            _arguments.optional_path("names", names),
            _arguments.count_or_zero("threads", threads),
            _arguments.flag("ignore_exif", ignore_exif),
        )
        format_name, detector, class_names, held_out, problems = self._native.describe()
        self.path = Path(os.fsdecode(given))
        self.format: Literal["darknet", "yolo", "yaml", "coco", "voc"] = format_name
        self.detector: bool = detector
        self.names: tuple[str, ...] = class_names
        self.held_out: bool = held_out
        self.problems = _warn_of(problems)

    @cached_property
    def train(self) -> tuple[Example, ...]:
        return self._examples("train")

    @cached_property
    def valid(self) -> tuple[Example, ...]:
        return self._examples("valid")

    @cached_property
    def test(self) -> tuple[Example, ...]:
        return self._examples("test")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Dataset {str(self.path)!r}: {self.format}, {len(self.names)} classes>"

    def _examples(self, split: str) -> tuple[Example, ...]:
        return tuple(
            Example(
                Path(image),
                (width, height),
                Path(labels) if labels else None,
                None if self.detector else class_id,
                *(tuple(starmap(Truth, boxes)) for boxes in groups),
            )
            for image, width, height, labels, class_id, *groups in self._native.examples(split)
        )


@dataclass(frozen=True)
class ClassSummary:
    images: int
    boxes: int


@dataclass(frozen=True)
class ListSummary:
    path: Path
    images: int
    left_out: int
    backgrounds: int
    boxes: int
    boxes_over_edge: int
    classes: tuple[ClassSummary, ...] = field(repr=False)


@dataclass(frozen=True)
class CheckReport:
    ok: bool
    """None of the problems is an error."""
    problems: tuple[Problem, ...]
    detector: bool
    names: tuple[str, ...] = field(repr=False)
    train: ListSummary | None = None
    valid: ListSummary | None = None
    test: ListSummary | None = None
    format: str = ""
    held_out: bool = False


@dataclass(frozen=True)
class Counts:
    """Of the detections above the threshold, as Darknet counts them."""

    tp: int
    fp: int
    fn: int
    precision: float
    recall: float
    f1: float
    average_iou: float


@dataclass(frozen=True)
class CocoFigures:
    """The twelve figures of pycocotools. One is None if there is no truth of its size."""

    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    ar1: float | None
    ar10: float | None
    ar100: float | None
    ar_small: float | None
    ar_medium: float | None
    ar_large: float | None


@dataclass(frozen=True)
class DetectorClass:
    name: str
    truths: int
    average_precision: float
    """Darknet's."""
    counts: Counts
    coco: CocoFigures
    curve: tuple[tuple[float, float], ...] = field(repr=False)
    """Recall, and the best precision from there on."""
    best_threshold: float | None = None
    """The one with the best F1. None if no detection is right."""
    best_precision: float | None = None
    best_recall: float | None = None
    best_f1: float | None = None


@dataclass(frozen=True)
class DetectorEvaluation:
    problems: tuple[Problem, ...]
    images: int
    map: float
    """Darknet's: the mean over all classes, those without a truth counting as 0."""
    counts: Counts
    coco: CocoFigures
    classes: tuple[DetectorClass, ...] = field(repr=False)
    best_threshold: float | None = None
    """The one with the best F1. None if no detection is right."""
    best_precision: float | None = None
    best_recall: float | None = None
    best_f1: float | None = None
    threshold_curve: tuple[OperatingPoint, ...] = field(default=(), repr=False)
    confusion_cells: tuple[ConfusionCell, ...] = field(default=(), repr=False)
    worst_images: tuple[WorstImage, ...] = field(default=(), repr=False)
    suspect_labels: tuple[SuspectLabel, ...] = field(default=(), repr=False)
    """Kind by kind, the 200 likeliest of each."""
    suspect_counts: SuspectCounts = field(default=SuspectCounts(), repr=False)
    truths_by_size: tuple[int, int, int] = field(default=(0, 0, 0), repr=False)
    report: Path | None = None

    @property
    def confusion(self) -> NDArray[np.int64]:
        """A row for each labelled class, and a column for each predicted one. The last of both is the background."""
        return _analysis.dense_matrix(self.confusion_cells, len(self.classes) + 1)


@dataclass(frozen=True)
class ClassifierClass:
    name: str
    images: int
    top1: float
    topk: float


@dataclass(frozen=True)
class ClassifierEvaluation:
    problems: tuple[Problem, ...]
    images: int
    k: int
    top1: float
    topk: float
    classes: tuple[ClassifierClass, ...] = field(repr=False)
    confusion_cells: tuple[ConfusionCell, ...] = field(default=(), repr=False)
    worst_images: tuple[MisclassifiedImage, ...] = field(default=(), repr=False)
    report: Path | None = None

    @property
    def confusion(self) -> NDArray[np.int64]:
        """A row for each labelled class, and a column for each that came first."""
        return _analysis.dense_matrix(self.confusion_cells, len(self.classes))


@dataclass(frozen=True)
class Anchors:
    problems: tuple[Problem, ...]
    anchors: tuple[tuple[float, float], ...]
    """Widths and heights, by rising area."""
    average_iou: float
    boxes_by_class: tuple[int, ...]
    cfg_line: str


def check(
    data: PathLike,
    cfg: PathLike | None = None,
    weights: PathLike | None = None,
    *,
    clear: bool = False,
    names: PathLike | None = None,
    size: tuple[int, int] | None = None,
    threads: int | None = None,
    ignore_exif: bool = False,
) -> CheckReport:
    """Checks that these files are fit for training, and decodes every image. What is wrong is reported, not raised.

    With a .data file, `cfg` has to be ready for training. With any other dataset it is the model to start from.
    `clear` takes the weights' count of iterations as 0.
    """
    ok, problems, detector, class_names, lists, format_name, held_out = _native.check(
        _native_data(data),
        locate(_arguments.optional_path("cfg", cfg), Needs.CFG),
        locate(_arguments.optional_path("weights", weights), Needs.WEIGHTS),
        _arguments.flag("clear", clear),
        _arguments.optional_path("names", names),
        _arguments.optional_size(size),
        _arguments.count_or_zero("threads", threads),
        _arguments.flag("ignore_exif", ignore_exif),
    )
    summaries = {key: _summary(*fields) for key, *fields in lists}
    return CheckReport(
        ok,
        tuple(Problem(*fields) for fields in problems),
        detector,
        class_names,
        format=format_name,
        held_out=held_out,
        **summaries,
    )


def anchors(
    data: PathLike, count: int = 5, size: tuple[int, int] = (416, 416), seed: int = 0, *, threads: int | None = None
) -> Anchors:
    """Clusters the boxes of the `train` list for a network of this width and height. A seed repeats its anchors."""
    problems, *fields = _native.anchors(
        _native_data(data),
        _arguments.integer("count", count),
        _native.Size(*_arguments.size(size)),
        _arguments.integer("seed", seed, 0, 2**32 - 1),
        _arguments.count_or_zero("threads", threads),
    )
    return Anchors(_warn_of(problems), *fields)


def _native_data(data: PathLike) -> str | _native.Dataset:
    return data._native if isinstance(data, Dataset) else _arguments.path("data", data)


def _summary(path: str, images: int, left_out: int, backgrounds: int, boxes: int, over: int, rows: Any) -> ListSummary:
    return ListSummary(Path(path), images, left_out, backgrounds, boxes, over, tuple(starmap(ClassSummary, rows)))


def _warn_of(rows: Any, stacklevel: int = 3) -> tuple[Problem, ...]:
    problems = tuple(Problem(*fields) for fields in rows)
    for problem in problems:
        if problem.severity == "warning":
            warnings.warn(problem.text.removeprefix("warning: "), DatasetWarning, stacklevel=stacklevel)
    return problems

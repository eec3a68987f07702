"""Measures a model on a dataset."""

from pathlib import Path
from typing import Any, Literal

from . import _analysis, _arguments, _native
from ._arguments import PathLike
from ._datasets import (
    ClassifierClass,
    ClassifierEvaluation,
    CocoFigures,
    Counts,
    DetectorClass,
    DetectorEvaluation,
    _native_data,
    _warn_of,
)
from ._model import Model


def evaluate(
    data: PathLike,
    model: Model,
    *,
    list: PathLike | None = None,
    names: PathLike | None = None,
    annotations: PathLike | None = None,
    plots: PathLike | None = None,
    iou: float = 0.5,
    threshold: float = 0.25,
    points: int = 0,
    top: int | None = None,
    letterbox: bool | None = None,
    ignore_exif: bool = False,
    tile: bool = False,
    split: Literal["train", "valid", "test", "all"] | None = None,
    report: PathLike | None = None,
) -> DetectorEvaluation | ClassifierEvaluation:
    """Measures a model on the validation images, `split` or `list`. An InputError lists all that is wrong in the files.

    `annotations` is a COCO instances file, and `plots` a folder for precision-recall plots. mAP asks for an overlap
    above `iou`, at `points` levels of recall or over the whole area. Scores above `threshold` enter the counts.
    `report` is a folder for index.html, a page that shows where the model fails.
    """
    if not isinstance(model, Model):
        raise _arguments.wrong_type("model", model, "a Model, as load returns it")
    problems, images, class_names, detector, classifier, page = _native.evaluate(
        _native_data(data),
        model._native,
        _arguments.optional_path("list", list),
        _arguments.optional_path("names", names),
        _arguments.optional_path("annotations", annotations),
        _arguments.optional_path("plots", plots),
        _arguments.number("iou", iou),
        _arguments.number("threshold", threshold),
        _arguments.integer("points", points, 0),
        _arguments.count_or_zero("top", top),
        _arguments.optional_flag("letterbox", letterbox),
        _arguments.flag("ignore_exif", ignore_exif),
        _arguments.flag("tile", tile),
        _arguments.word("split", "" if split is None else split),
        _arguments.optional_path("report", report),
    )
    more: dict[str, Any] = {"report": Path(page) if page else None}
    if classifier:
        k, top1, topk, rows, *analysis = classifier
        more |= _analysis.classifier_fields(*analysis)
        ranked = tuple(ClassifierClass(name, *row) for name, row in zip(class_names, rows, strict=True))
        return ClassifierEvaluation(_warn_of(problems), images, k, top1, topk, ranked, **more)
    mean, counts, coco, rows, *analysis = detector
    more |= _analysis.detector_fields(*analysis)
    classes = tuple(_detector_class(name, *row) for name, row in zip(class_names, rows, strict=True))
    return DetectorEvaluation(_warn_of(problems), images, mean, Counts(*counts), CocoFigures(*coco), classes, **more)


def _detector_class(
    name: str, truths: int, average: float, counts: Any, coco: Any, curve: Any, best: Any
) -> DetectorClass:
    return DetectorClass(
        name, truths, average, Counts(*counts), CocoFigures(*coco), curve, **_analysis.best_fields(best)
    )

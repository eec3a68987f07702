"""Runs Darknet's YOLO models. Start with `load`."""

from . import _exit, _native
from ._analysis import JudgedBox, LabelledBox, MisclassifiedImage, SuspectLabel, WorstImage
from ._counts import Line, LineClass, LineCount, ObjectCounts, Zone, ZoneClass, ZoneCount
from ._datasets import (
    Anchors,
    CheckReport,
    ClassifierEvaluation,
    CocoFigures,
    Counts,
    Dataset,
    DetectorEvaluation,
    Example,
    ListSummary,
    Problem,
    Truth,
    anchors,
    check,
)
from ._doctor import BuildInfo, DeviceChoice, Feature, HostInfo, SystemReport, doctor
from ._errors import (
    ArgumentError,
    ArgumentTypeError,
    DatasetWarning,
    DeviceError,
    DivergenceError,
    Error,
    InputError,
    ModelWarning,
    OutputError,
    RankError,
    VideoWarning,
)
from ._errors import MemoryError as MemoryError
from ._errors import TimeoutError as TimeoutError
from ._evaluation import evaluate
from ._images import Image, ImageLike, demo_image
from ._info import DeviceInfo, LayerInfo, ModelInfo, Shape, devices
from ._model import Model, inspect, load
from ._nms import CombinedNms, combined_non_max_suppression
from ._onnx import OnnxFile, OnnxTensor, export_onnx
from ._pull import KnownModel, PullProgress, known_models, pull
from ._quantize import CalibrationFile, quantize
from ._results import Box, Classification, Detection, Detections
from ._tracking import Counter, Tracker
from ._training import PreparedRun, Trainer, TrainerInfo, TrainProgress, TrainResult, launched_rank, prepare, train
from ._video import Frame, Stream, VideoInfo, VideoWriter

__version__ = _native.version()

# Without MemoryError and TimeoutError, which `import *` would put in place of the built-in ones.
__all__ = [
    "Anchors",
    "ArgumentError",
    "ArgumentTypeError",
    "Box",
    "BuildInfo",
    "CalibrationFile",
    "CheckReport",
    "Classification",
    "ClassifierEvaluation",
    "CocoFigures",
    "CombinedNms",
    "Counter",
    "Counts",
    "Dataset",
    "DatasetWarning",
    "Detection",
    "Detections",
    "DetectorEvaluation",
    "DeviceChoice",
    "DeviceError",
    "DeviceInfo",
    "DivergenceError",
    "Error",
    "Example",
    "Feature",
    "Frame",
    "HostInfo",
    "Image",
    "ImageLike",
    "InputError",
    "JudgedBox",
    "KnownModel",
    "LabelledBox",
    "LayerInfo",
    "Line",
    "LineClass",
    "LineCount",
    "ListSummary",
    "MisclassifiedImage",
    "Model",
    "ModelInfo",
    "ModelWarning",
    "ObjectCounts",
    "OnnxFile",
    "OnnxTensor",
    "OutputError",
    "PreparedRun",
    "Problem",
    "PullProgress",
    "RankError",
    "Shape",
    "Stream",
    "SuspectLabel",
    "SystemReport",
    "Tracker",
    "TrainProgress",
    "TrainResult",
    "Trainer",
    "TrainerInfo",
    "Truth",
    "VideoInfo",
    "VideoWarning",
    "VideoWriter",
    "WorstImage",
    "Zone",
    "ZoneClass",
    "ZoneCount",
    "anchors",
    "check",
    "combined_non_max_suppression",
    "demo_image",
    "devices",
    "doctor",
    "evaluate",
    "export_onnx",
    "inspect",
    "known_models",
    "launched_rank",
    "load",
    "prepare",
    "pull",
    "quantize",
    "train",
]

_exit.guard_exit()

# Tracebacks and pickles name the classes as users do.
for _name in [*__all__, "MemoryError", "TimeoutError"]:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Pixels: TypeAlias = NDArray[Any]
_Columns: TypeAlias = tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int32]]

# The extension takes its arguments by position only. Its records are tuples, as records.h makes them.
_Input: TypeAlias = bytes | NDArray[np.uint8] | tuple[_Pixels, bool]

@final
class Size:
    def __init__(self, width: int, height: int, /) -> None: ...

@final
class LoadOptions:
    def __init__(self, *fields: object) -> None: ...

@final
class DetectOptions:
    def __init__(
        self, threshold: float, nms: float, letterbox: bool | None, opencv: bool, timeout: float | None, /
    ) -> None: ...

@final
class Model:
    def info(self) -> tuple[Any, ...]: ...
    def worker_count(self) -> int: ...
    def forward(self, input: NDArray[np.float32], timeout: float | None, /) -> list[NDArray[np.float32]]: ...

@final
class Stage:
    @staticmethod
    def detect(model: Model, options: DetectOptions, /) -> Stage: ...
    @staticmethod
    def classify(model: Model, top: int, opencv: bool, timeout: float | None, /) -> Stage: ...
    @staticmethod
    def hide() -> Stage: ...

@final
class AsyncQueue:
    def __init__(self, model: Model, /) -> None: ...
    def submit(self, function: Callable[[], None], /) -> bool: ...

# A row has _Columns, (class, score) pairs, the width, the height, and a file's absolute path and `file_version`.
def run_pipeline(
    model: Model, inputs: Sequence[_Input], stages: Sequence[Stage], ignore_exif: bool, keep_going: bool, /
) -> list[Any]: ...
def file_version(path: str, /) -> int: ...
def load(model: str, options: LoadOptions, /) -> Model: ...
def inspect(model: str, options: LoadOptions, /) -> tuple[Any, ...]: ...
def read_image(file: bytes | NDArray[np.uint8], ignore_exif: bool, /) -> _Pixels: ...
def write_image(pixels: _Pixels, path: str, original: str, /) -> None: ...
def draw(pixels: _Pixels, bgr: bool, rows: Sequence[tuple[int, str, float, Sequence[float]]], /) -> _Pixels: ...

@final
class NmsOptions:
    def __init__(
        self,
        max_output_size_per_class: int,
        max_total_size: int,
        iou_threshold: float,
        score_threshold: float,
        pad_per_class: bool,
        clip_boxes: bool,
        device: str,
        /,
    ) -> None: ...

def nms_rows(boxes_shape: Sequence[int], scores_shape: Sequence[int], options: NmsOptions, /) -> int: ...
def nms(
    boxes_shape: Sequence[int],
    scores_shape: Sequence[int],
    options: NmsOptions,
    addresses: Sequence[int],  # of the two inputs and the four outputs
    device: str,
    stream: int,
    /,
) -> None: ...
def check(
    data: str,
    cfg: str,
    weights: str,
    clear: bool,
    names: str,
    size: Size | None,
    threads: int,
    ignore_exif: bool,
) -> tuple[Any, ...]: ...
def evaluate(
    data: str,
    model: Model,
    list: str,
    names: str,
    annotations: str,
    plots: str,
    iou: float,
    threshold: float,
    points: int,
    top: int,
    letterbox: bool | None,
    ignore_exif: bool,
) -> tuple[Any, ...]: ...
def anchors(data: str, count: int, size: Size, seed: int, threads: int, /) -> tuple[Any, ...]: ...

class TrainerOptions:
    def __init__(
        self,
        weights: str,
        device: str,
        precision: str,
        threads: int,
        size: Size | None,
        memory_limit: int | None,
        seed: int,
        clear: bool,
        iterations: int | None,
    ) -> None: ...

class Trainer:
    def __init__(self, cfg: str, options: TrainerOptions, /) -> None: ...
    def info(self) -> tuple[Any, ...]: ...
    def iteration(self) -> int: ...
    def learning_rate(self) -> float: ...
    def save(self, path: str, /) -> None: ...
    def step(
        self, images: NDArray[np.float32], truths: Sequence[Sequence[tuple[int, float, float, float, float]]], /
    ) -> float: ...

def launched_rank() -> int: ...
def train(
    data: str,
    cfg: str,
    trainer: TrainerOptions,
    out: str,
    resume: bool,
    overwrite: bool,
    evaluate: bool,
    patience: int,
    samples: str,
    ignore_exif: bool,
    started: Callable[[Any], None],
    progress: Callable[..., None],
    /,
) -> tuple[Any, ...]: ...

class Stream:
    def __init__(
        self,
        source: bytes,
        model: Model,
        detect: DetectOptions,
        ignore_rotation: bool,
        live: bool | None,
        stall: float,
        reconnect: float | None,
        tls_ca: str,
        verify_tls: bool,
    ) -> None: ...
    def info(self) -> tuple[Any, ...]: ...
    def next(self) -> tuple[_Pixels, int, float, int, _Columns] | None: ...
    def take_notices(self) -> Sequence[str]: ...
    def stop(self) -> None: ...

class VideoWriter:
    def __init__(self, path: str, size: Size, frame_rate: float, /) -> None: ...
    def write(self, pixels: _Pixels, bgr: bool, time: float | None) -> None: ...
    def finish(self) -> None: ...
    def cancel(self) -> None: ...

def demo_image() -> bytes: ...
def list_images(input: str, /) -> tuple[str, ...]: ...
def export_onnx(
    model: str,
    output: str,
    weights: str,
    names: str,
    size: Size | None,
    letterbox: bool | None,
    outputs: int,
    threshold: float,
    nms: float,
    max_detections: int,
    /,
) -> tuple[Any, ...]: ...
def known_models() -> tuple[Any, ...]: ...
def pull(name: str, mirror: str, progress: Callable[..., object], /) -> tuple[Any, ...]: ...
def locate(given: str, needs: int, /) -> str: ...
def version() -> str: ...
def devices() -> tuple[tuple[str, str, str, tuple[str, ...], int, int], ...]: ...
def parse_bytes(text: str, /) -> int: ...
def run_command(arguments: Sequence[bytes], /) -> int: ...

from collections.abc import Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Pixels: TypeAlias = NDArray[Any]
_Columns: TypeAlias = tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int32]]

@final
class LoadOptions:
    def __init__(
        self,
        weights: str,
        names: str,
        device: str,
        precision: str,
        threads: int,
        size: tuple[int, int] | None,
        memory_limit: int | None,
        max_contexts: int,
        max_batch: int,
        seed_missing_weights: int | None,
    ) -> None: ...

@final
class Model:
    def info(self) -> dict[str, Any]: ...
    def detect(
        self,
        images: Sequence[tuple[_Pixels, bool]],
        threshold: float,
        nms: float,
        letterbox: bool | None,
        opencv: bool,
        timeout: float | None,
    ) -> tuple[_Columns, ...]: ...
    def classify(
        self, pixels: _Pixels, bgr: bool, top: int, opencv: bool, timeout: float | None
    ) -> tuple[tuple[int, float], ...]: ...
    def forward(self, input: NDArray[np.float32], timeout: float | None) -> tuple[NDArray[np.float32], ...]: ...

def load(model: str, options: LoadOptions, /) -> Model: ...
def inspect(model: str, options: LoadOptions, /) -> dict[str, Any]: ...
def read_image(path: str, ignore_exif: bool, /) -> _Pixels: ...
def decode_image(encoded: NDArray[np.uint8], ignore_exif: bool, /) -> _Pixels: ...
def write_image(pixels: _Pixels, path: str, /) -> None: ...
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
    size: tuple[int, int] | None,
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
def anchors(data: str, count: int, size: tuple[int, int], seed: int, threads: int, /) -> tuple[Any, ...]: ...

class TrainerOptions:
    def __init__(
        self,
        weights: str,
        device: str,
        precision: str,
        threads: int,
        size: tuple[int, int] | None,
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

class TrainingWatch:
    def stop(self) -> None: ...
    def take(self) -> tuple[Any, Any]: ...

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
    watch: TrainingWatch,
    /,
) -> tuple[Any, ...]: ...

class Stream:
    def __init__(
        self,
        source: bytes,
        model: Model,
        threshold: float,
        nms: float,
        letterbox: bool | None,
        opencv: bool,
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
    def __init__(self, path: str, width: int, height: int, frame_rate: float, /) -> None: ...
    def write(self, pixels: _Pixels, bgr: bool, time: float | None) -> None: ...
    def finish(self) -> None: ...

class PullWatch:
    def stop(self) -> None: ...
    def take(self) -> list[tuple[str, int, int | None]]: ...

def list_images(input: str, /) -> tuple[str, ...]: ...
def export_onnx(
    model: str,
    output: str,
    weights: str,
    names: str,
    size: tuple[int, int] | None,
    letterbox: bool | None,
    outputs: int,
    threshold: float,
    nms: float,
    max_detections: int,
    /,
) -> tuple[Any, ...]: ...
def known_models() -> list[tuple[Any, ...]]: ...
def pull(name: str, mirror: str, watch: PullWatch, /) -> tuple[Any, ...]: ...
def locate(given: str, needs: int, watch: PullWatch, /) -> str: ...
def version() -> str: ...
def devices() -> tuple[tuple[str, str, str, tuple[str, ...], int, int], ...]: ...
def parse_bytes(text: str, /) -> int: ...
def run_command(arguments: Sequence[bytes], /) -> int: ...

"""Training: the whole job, or one update at a time."""

import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments, _arrays, _native
from ._arguments import PathLike
from ._datasets import Dataset, Problem, _native_data, _warn_of
from ._errors import ArgumentError, ModelWarning
from ._info import Shape
from ._pull import Needs, locate

Ending = Literal["finished", "out_of_patience", "stopped"]
_ENDINGS: tuple[Ending, ...] = ("finished", "out_of_patience", "stopped")


@dataclass(frozen=True)
class TrainerInfo:
    device: str
    precision: str
    input: Shape
    """Of one image of `Trainer.step`."""
    detector: bool
    classes: int
    batch: int
    subdivisions: int
    iterations: int
    bytes: int
    """On the device."""
    loaded_layers: int
    """So many came from the weights, starting with layer 0."""
    warnings: tuple[str, ...]
    ranks: int
    """The devices that share each batch, on all machines."""
    exchange: str
    """How they sum their deltas: "NCCL 2.28.9", "MPI" or "host memory". Empty for one rank."""


@dataclass(frozen=True)
class TrainProgress:
    iteration: int
    loss: float
    average_loss: float
    learning_rate: float
    score: float | None
    """After an evaluation: a detector's mAP, or a classifier's top-1 share."""
    iterations: int = 0
    """Where the schedule ends."""


@dataclass(frozen=True)
class PreparedRun:
    """The files that a run on a dataset begins with. Darknet can train from them too."""

    folder: Path
    data: Path
    cfg: Path
    names: Path
    weights: Path
    """To start from."""
    size: tuple[int, int]
    batch: int
    iterations: int
    problems: tuple[Problem, ...]
    """Warnings, and notes on what was found and decided."""


@dataclass(frozen=True)
class TrainResult:
    ending: Ending
    weights: Path
    iteration: int
    average_loss: float
    best_score: float | None
    best_weights: Path | None
    problems: tuple[Problem, ...]
    """Warnings and notes about the files, such as the layers that came from the weights."""
    folder: Path = Path()
    """After a run on a dataset, `load` takes it."""
    report: Path | None = None
    """The page on the best weights. None for a .data file."""


def launched_rank() -> int:
    """This process's number among those of mpirun or srun, or 0. The first call joins the others, as training would."""
    return _native.launched_rank()


class Trainer:
    """Training one update at a time, for callers with their own data.

    `precision` is "fp32" or "bf16"; "auto" is bf16 on a CUDA card that has it. `cfg` and `weights` may be known names.
    Several devices, as in "cuda:0,1", share each batch. So do the processes of mpirun, which all step with all of it.
    """

    def __init__(
        self,
        cfg: PathLike,
        weights: PathLike | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        size: tuple[int, int] | None = None,
        memory_limit: int | str | None = None,
        seed: int = 0,
        clear: bool = False,
        iterations: int | None = None,
    ) -> None:
        rank = launched_rank()
        weights = locate(_arguments.optional_path("weights", weights), Needs.WEIGHTS) or None
        options = _options(weights, device, precision, threads, size, memory_limit, seed, clear, iterations)
        self._native = _native.Trainer(locate(_arguments.path("cfg", cfg), Needs.CFG), options)
        self._lock = threading.Lock()
        chosen_device, chosen_precision, shape, *rest = self._native.info()
        self.info = TrainerInfo(chosen_device, chosen_precision, Shape(*shape), *rest)
        for warning in self.info.warnings if rank == 0 else ():
            warnings.warn(warning, ModelWarning, stacklevel=2)

    @property
    def iteration(self) -> int:
        with self._lock:
            return self._native.iteration()

    @property
    def learning_rate(self) -> float:
        """Of the last update."""
        with self._lock:
            return self._native.learning_rate()

    def step(self, nchw: ArrayLike | _arrays.SupportsDLPack, truths: Iterable[Any]) -> float:
        """One update from a whole batch. Each image has a list of [class, x, y, w, h], or a class. Returns the loss."""
        images = _arrays.floats_on_host("the input", nchw)
        if not isinstance(truths, Iterable):
            raise _arguments.wrong_type("truths", truths, "a list with an entry for each image")
        rows = [self._rows(image, truth) for image, truth in enumerate(truths)]
        with self._lock:
            return self._native.step(images, rows)

    def save(self, path: PathLike) -> None:
        """Writes the weights in Darknet's format, whole or not at all."""
        with self._lock:
            self._native.save(_arguments.path("path", path))

    def _rows(self, image: int, truth: Any) -> list[tuple[int, float, float, float, float]]:
        expected = "a list of [class, x, y, w, h]" if self.info.detector else "a class"
        try:
            table = np.asarray(truth if self.info.detector else [[truth, 0, 0, 0, 0]], np.float64)
        except (TypeError, ValueError):
            raise _arguments.wrong_type(f"the truth of image {image}", truth, expected) from None
        if table.size and (table.shape[1:] != (5,) or not all(k.is_integer() and abs(k) < 2**31 for k in table[:, 0])):
            raise ArgumentError(f"the truth of image {image} is {truth!r:.80}; expected {expected}")
        return [(int(k), x, y, w, h) for k, x, y, w, h in table.reshape(-1, 5).tolist()]


def train(
    data: Dataset | PathLike,
    model: PathLike | None = None,
    weights: PathLike | None = None,
    *,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    size: tuple[int, int] | None = None,
    memory_limit: int | str | None = None,
    out: PathLike | None = None,
    iterations: int | None = None,
    seed: int = 0,
    resume: bool = False,
    clear: bool = False,
    overwrite: bool = False,
    evaluate: bool = False,
    patience: int = 0,
    samples: PathLike | None = None,
    ignore_exif: bool = False,
    tile: bool = False,
    batch: int | None = None,
    names: PathLike | None = None,
    progress: Callable[[TrainProgress], object] | None = None,
    cfg: PathLike | None = None,
) -> TrainResult:
    """The whole job, as `nightglass train` does it.

    `data` is a dataset, and `model` the detector to start from. If `data` is the path of a .data file, `model` is a
    cfg, also called `cfg`, and training follows that as Darknet does.
    `progress` hears of each iteration. An exception from it, Ctrl-C or SIGTERM saves a checkpoint and is passed on.
    Under mpirun, every process calls this and gets the result, and only rank 0 hears the progress and the warnings.
    """
    is_first = launched_rank() == 0  # joins the others now, so that they hear if this one fails early
    if model is not None and cfg is not None:
        raise ArgumentError("model and cfg are two names for one argument; expected only one of them")
    arguments = (
        _native_data(data),
        _arguments.path("model", model) if cfg is None else _arguments.path("cfg", cfg),
        _native.TrainOptions(
            _options(weights, device, precision, threads, size, memory_limit, seed, clear, iterations),
            *_preparation(out, overwrite, ignore_exif, tile, batch, names),
            _arguments.flag("resume", resume),
            _arguments.flag("evaluate", evaluate),
            _arguments.integer("patience", patience, 0),
            _arguments.optional_path("samples", samples),
        ),
    )

    problems: list[Problem] = []

    def started(rows: Any) -> None:
        if is_first:
            problems.extend(_warn_of(rows, stacklevel=4))

    def stepped(*fields: Any) -> None:
        if is_first and progress:
            progress(TrainProgress(*fields))

    with _sigterm_as_exit():
        ending, final, iteration, loss, score, best, folder, report = _native.train(*arguments, started, stepped)
    return TrainResult(
        _ENDINGS[ending],
        Path(final),
        iteration,
        loss,
        score,
        Path(best) if best else None,
        tuple(problems),
        Path(folder),
        Path(report) if report else None,
    )


def prepare(
    data: Dataset | PathLike,
    model: PathLike,
    weights: PathLike | None = None,
    *,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    size: tuple[int, int] | None = None,
    memory_limit: int | str | None = None,
    out: PathLike | None = None,
    iterations: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    ignore_exif: bool = False,
    tile: bool = False,
    batch: int | None = None,
    names: PathLike | None = None,
) -> PreparedRun:
    """Writes the files that `train` would begin with for this dataset, as `nightglass prepare` does."""
    trainer = _options(weights, device, precision, threads, size, memory_limit, seed, False, iterations)
    options = _native.TrainOptions(
        trainer, *_preparation(out, overwrite, ignore_exif, tile, batch, names), False, False, 0, ""
    )
    *paths, width, height, used_batch, length, problems = _native.prepare(
        _native_data(data), _arguments.path("model", model), options
    )
    folder, data_file, cfg, names_file, start = map(Path, paths)
    return PreparedRun(
        folder, data_file, cfg, names_file, start, (width, height), used_batch, length, _warn_of(problems)
    )


def _preparation(
    out: object, overwrite: object, ignore_exif: object, tile: object, batch: object, names: object
) -> tuple[object, ...]:
    return (
        _arguments.optional_path("out", out),
        _arguments.flag("overwrite", overwrite),
        _arguments.flag("ignore_exif", ignore_exif),
        _arguments.flag("tile", tile),
        _arguments.count_or_zero("batch", batch),
        _arguments.optional_path("names", names),
    )


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    """Makes SIGTERM a SystemExit, so that work can be saved, unless the program handles that signal itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _options(
    weights: PathLike | None,
    device: str,
    precision: str,
    threads: int | None,
    size: tuple[int, int] | None,
    memory_limit: int | str | None,
    seed: int,
    clear: bool,
    iterations: int | None,
) -> _native.TrainerOptions:
    return _native.TrainerOptions(
        _arguments.optional_path("weights", weights),
        _arguments.device(device),
        _arguments.word("precision", precision),
        _arguments.count_or_zero("threads", threads),
        _arguments.optional_size(size),
        _arguments.memory_limit(memory_limit),
        _arguments.integer("seed", seed, 0, 2**64 - 1),
        _arguments.flag("clear", clear),
        None if iterations is None else _arguments.integer("iterations", iterations),
    )

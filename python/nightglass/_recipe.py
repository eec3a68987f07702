"""The arguments of `load`, checked. Stored pickles of models name these classes."""

from pathlib import Path
from typing import NamedTuple

from . import _arguments, _native
from ._errors import InputError
from ._info import ModelInfo
from ._pull import Needs, locate


class Recipe(NamedTuple):
    model: str
    # The rest are those of LoadOptions, in its order.
    weights: str
    names: str
    device: str
    precision: str
    threads: int
    size: tuple[int, int] | None
    memory_limit: int | None
    max_contexts: int
    max_batch: int
    seed_missing_weights: int | None
    calibration: str = ""
    make_up_calibration: bool = False

    def options(self) -> _native.LoadOptions:
        return _native.LoadOptions(*self[1:6], _arguments.optional_size(self.size), *self[7:])

    def located(self, with_weights: bool) -> "Recipe":
        """With files for the names of known models."""
        needs = Needs.MODEL if with_weights and not self.weights and self.seed_missing_weights is None else Needs.CFG
        return self._replace(model=locate(self.model, needs), weights=locate(self.weights, Needs.WEIGHTS))

    def with_absolute_paths(self, info: ModelInfo) -> "Recipe":
        """Names the files that loading found, so that it means the same in any working folder."""
        model = str(Path(self.model).absolute()) if info.cfg else self.model
        weights, names, calibration = (str(file or "") for file in (info.weights, info.names_file, info.calibration))
        return self._replace(model=model, weights=weights, names=names, calibration=calibration)


def make_recipe(
    model: object,
    weights: object,
    names: object,
    device: object,
    precision: object,
    threads: object,
    size: object,
    memory_limit: object,
    max_contexts: object,
    max_batch: object,
    seed: object,
    calibration: object = None,
    make_up_calibration: object = False,
) -> Recipe:
    return Recipe(
        _arguments.path("model", model),
        _arguments.optional_path("weights", weights),
        _arguments.optional_path("names", names),
        _arguments.device(device),
        _arguments.word("precision", precision),
        _arguments.count_or_zero("threads", threads),
        None if size is None else _arguments.size(size),
        _arguments.memory_limit(memory_limit),
        _arguments.count_or_zero("max_contexts", max_contexts),
        _arguments.count_or_zero("max_batch", max_batch),
        None if seed is None else _arguments.integer("seed_missing_weights", seed, 0, 2**32 - 1),
        _arguments.optional_path("calibration", calibration),
        _arguments.flag("make_up_calibration", make_up_calibration),
    )


class Stamp(NamedTuple):
    """Enough to notice that a file has changed."""

    path: str
    version: tuple[int, int] | None
    """Size and time of modification. None if the file is gone."""

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        try:
            status = path.stat()
        except OSError:
            return cls(str(path), None)
        return cls(str(path), (status.st_size, status.st_mtime_ns))


def stamps_of(info: ModelInfo) -> frozenset[Stamp]:
    return frozenset(Stamp.of(path) for path in (info.cfg, info.weights, info.names_file, info.calibration) if path)


def require_same_files(then: frozenset[Stamp], now: frozenset[Stamp]) -> None:
    if changed := sorted({stamp.path for stamp in then ^ now}):
        raise InputError(
            f"{', '.join(changed)}: changed, gone or new since the pickled model was loaded. "
            "A pickle holds the files' names and not their contents, so load the model again"
        )

"""Published models by name."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from . import _arguments, _native


@dataclass(frozen=True)
class KnownModel:
    """Where a model's files are in the cache, or will be. A backbone has only weights."""

    name: str
    cfg: Path | None
    weights: Path | None
    names: Path | None
    bytes: int | None
    """Of all its files, if that is published."""
    pulled: bool


@dataclass(frozen=True)
class PullProgress:
    file: str
    done: int
    """Bytes, with those of an earlier try."""
    total: int | None


def known_models() -> list[KnownModel]:
    """The names that `load` and `pull` take."""
    return [_known_model(*fields) for fields in _native.known_models()]


def pull(name: str, mirror: str | None = None, progress: Callable[[PullProgress], object] | None = None) -> KnownModel:
    """Downloads what the cache lacks of a model, or has with a wrong checksum.

    `mirror` is the address of a folder with the files. An exception from `progress`, or Ctrl-C, stops the download;
    the next call goes on from there.
    """
    arguments = _arguments.word("name", name), "" if mirror is None else _arguments.word("mirror", mirror)
    return _known_model(*_native.pull(*arguments, lambda *fields: progress and progress(PullProgress(*fields))))


class Needs(IntEnum):
    """As in pull.h."""

    CFG = 0
    MODEL = 1
    WEIGHTS = 2


def locate(given: str, needs: Needs) -> str:
    """`given` itself, or for a known name the file in the cache. Ctrl-C can stop a download that this starts."""
    return given and _native.locate(given, needs.value)


def _known_model(name: str, cfg: str, weights: str, names: str, size: int | None, pulled: bool) -> KnownModel:
    cfg_path, weights_path, names_path = (Path(path) if path else None for path in (cfg, weights, names))
    return KnownModel(name, cfg_path, weights_path, names_path, size, pulled)

"""Detection in many images, on Ray Data. `python -m nightglass.bulk` is its command."""

import contextlib
import importlib.util
import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _arguments, _arrays, _native
from ._arguments import PathLike
from ._errors import ArgumentError, Error, OutputError
from ._model import Classes, Resize, class_choices, load
from ._pull import known_models

if not all(map(importlib.util.find_spec, ["ray", "pyarrow"])):
    _ABSENT = "nightglass.bulk needs Ray Data. Install nightglass[ray]"
    raise SystemExit(f"error: {_ABSENT}") if __name__ == "__main__" else ModuleNotFoundError(_ABSENT, name="ray")

import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs

from ._bulk_actor import SCHEMA, Detector, checksum

# Ray reads its settings from the environment when it is imported, so that waits until the command has made them.
if TYPE_CHECKING:
    import ray.data

__all__ = ["SCHEMA", "Summary", "detect", "write"]

_ROWS_IN_A_FILE = 10_000


@dataclass(frozen=True)
class Summary:
    images: int
    failed: int
    """Those of them whose row has an error."""


def detect(
    model: PathLike,
    images: "PathLike | Iterable[PathLike] | ray.data.Dataset",
    threshold: float = 0.25,
    nms: float = 0.45,
    letterbox: bool | None = None,
    resize: Resize = "darknet",
    *,
    ignore_exif: bool = False,
    tile: bool = False,
    classes: Classes = None,
    agnostic_nms: bool = False,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    size: tuple[int, int] | None = None,
    device: str | None = None,
    precision: str = "auto",
    calibration: PathLike | None = None,
    memory_limit: int | str | None = None,
    actors: int | None = None,
    cpus: int = 1,
    gpus: float = 0,
    batch_size: int | None = None,
) -> "ray.data.Dataset":
    """A lazy dataset of SCHEMA, with one row for each image, in no particular order.

    `images` are files, folders and list files, or a dataset with a `path` column and perhaps a `bytes` column.
    Each actor loads the model once, reserves `cpus` and `gpus`, runs `cpus` threads, and gets `batch_size` images at a
    time. Ray chooses how many there are unless `actors` does. `device` defaults to "cuda" with `gpus`, else "cpu".
    """
    cpus = _arguments.integer("cpus", cpus, 1, 1024)
    batch_size = None if batch_size is None else _arguments.integer("batch_size", batch_size)
    actors = None if actors is None else _arguments.integer("actors", actors)
    if not 0 <= _arguments.number("gpus", gpus) <= 1:
        raise ArgumentError(f"gpus is {gpus}; expected 0 to 1, since an actor uses one GPU or a share of it")
    ignore_exif = _arguments.flag("ignore_exif", ignore_exif)
    classes = class_choices(classes)
    detecting = threshold, nms, letterbox, resize, None, tile, classes, agnostic_nms
    # A mistake shows here, and not in every actor's log.
    is_int8 = _arguments.word("precision", precision).lower() == "int8" or calibration is not None
    trial = load(model, weights, names, "cpu", precision if is_int8 else "auto", 1, size, calibration=calibration)
    trial.detect([], threshold, nms, letterbox, resize, tile=tile, classes=classes, agnostic_nms=agnostic_nms)
    loading = {
        "model": trial.info.cfg if trial.info.cfg and not _is_known_name(model) else model,
        "weights": weights if _is_known_name(weights or model) else trial.info.weights,
        "names": names and trial.info.names_file,
        "size": size,
        "device": _arguments.device(device or ("cuda" if gpus else "cpu")),
        "precision": precision,
        "calibration": trial.info.calibration,
        "memory_limit": _arguments.memory_limit(memory_limit),
        "threads": cpus,
    }
    paths = [] if _arrays.is_instance(images, "ray.data", "Dataset") else _list_paths(images)
    # Ray spends tens of milliseconds on a batch, so a long job gets larger ones, but still several for each actor.
    batch_size = batch_size or max(64 * cpus, min(len(paths) // (8 * (actors or 32)), 1024))
    tables = [pa.table({"path": paths[first : first + batch_size]}) for first in range(0, len(paths), batch_size)]

    import ray.data

    dataset: Any = ray.data.from_blocks(tables) if tables else images
    if "path" not in (columns := dataset.columns(fetch_if_missing=False) or ["path"]):
        raise ArgumentError(f"the dataset has the columns {columns}; expected path. Read it with include_paths=True")
    return dataset.map_batches(
        Detector,
        fn_constructor_args=(loading, checksum(trial.info), detecting, ignore_exif, Path.cwd()),
        # With two batches under way, the device works on one while Ray and Arrow deal with the other.
        compute=ray.data.ActorPoolStrategy(
            min_size=actors or 1, max_size=actors, max_concurrent_calls_per_actor=2, enable_true_multi_threading=True
        ),
        num_cpus=cpus,
        num_gpus=gpus,
        batch_size=batch_size,
        batch_format="pyarrow",
    )


def write(rows: "ray.data.Dataset", output: PathLike) -> Summary:
    """Runs what `detect` returned, into Parquet files in a folder or under an address that holds nothing yet.

    The files appear once all rows are written, and `_SUCCESS` appears last.
    """
    from ray.exceptions import RayError

    filesystem, folder = _empty_folder(output)
    try:
        with _staging_folder(filesystem, folder) as staging:
            # Writers reserve no core, or they would wait for ever for actors that hold them all.
            rows.write_parquet(
                staging,
                filesystem=filesystem,
                schema=SCHEMA,
                min_rows_per_file=_ROWS_IN_A_FILE,
                ray_remote_args={"num_cpus": 0},
            )
            written = pyarrow.dataset.dataset(staging, SCHEMA, filesystem=filesystem)
            summary = Summary(written.count_rows(), written.count_rows(pyarrow.dataset.field("error").is_valid()))
            for file in written.files:
                filesystem.move(file, f"{folder}/{Path(file).name}")
        filesystem.open_output_stream(f"{folder}/_SUCCESS").close()
    except RayError as error:  # its text is a worker's traceback
        raise Error(f"the job failed: {str(error).strip().splitlines()[-1]}") from error
    except OSError as error:
        raise OutputError(f"{output}: cannot be written: {error}") from error
    return summary


def _is_known_name(given: PathLike) -> bool:
    """Each node then pulls it into its own cache."""
    is_here = Path(given).exists() or Path(f"{given}.cfg").exists()
    return not is_here and str(given) in [known.name for known in known_models()]


@contextlib.contextmanager
def _staging_folder(filesystem: pyarrow.fs.FileSystem, folder: str) -> Iterator[str]:
    """Readers of Parquet pass over a name with an underscore. Of two jobs that make one, at most one finds it alone."""
    staging = f"{folder}/_temporary-{uuid.uuid4().hex}"
    filesystem.create_dir(staging)
    try:
        if len(filesystem.get_file_info(pyarrow.fs.FileSelector(folder))) > 1:
            raise OutputError(f"{folder}: another job is writing there. Choose another folder")
        yield staging
    finally:
        filesystem.delete_dir(staging)


def _list_paths(inputs: PathLike | Iterable[PathLike]) -> list[bytes]:
    """Paths go as bytes, since a file's name need not be UTF-8."""
    several = inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes) else [inputs]
    paths = [os.fsencode(path) for one in several for path in _native.list_images(_arguments.path("images", one))]
    if not paths:
        raise ArgumentError("images is empty; expected files, folders or list files")
    return paths


def _empty_folder(output: PathLike) -> tuple[pyarrow.fs.FileSystem, str]:
    place = _arguments.path("output", output)
    try:
        filesystem, folder = pyarrow.fs.FileSystem.from_uri(place if "://" in place else Path(place).absolute())
        taken = filesystem.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True))
    except (OSError, ValueError) as error:
        raise OutputError(f"{place}: cannot be a folder for the results: {error}") from error
    if taken:
        raise OutputError(f"{place}: is not empty, and rows would appear twice. Choose another, or clear it")
    return filesystem, folder


if __name__ == "__main__":
    from ._bulk_command import main

    raise SystemExit(main())

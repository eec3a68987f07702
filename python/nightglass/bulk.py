"""Detection in many images, on Ray Data. `python -m nightglass.bulk` is its command."""

import importlib.util
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _arguments, _arrays, _native
from ._arguments import PathLike
from ._errors import ArgumentError, Error, OutputError
from ._model import Resize, load

if not all(map(importlib.util.find_spec, ["ray", "pyarrow"])):
    _ABSENT = "nightglass.bulk needs Ray Data. Install nightglass[ray]"
    raise SystemExit(f"error: {_ABSENT}") if __name__ == "__main__" else ModuleNotFoundError(_ABSENT, name="ray")

import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs

from ._bulk_actor import SCHEMA, Detector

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
    weights: PathLike | None = None,
    names: PathLike | None = None,
    size: tuple[int, int] | None = None,
    device: str | None = None,
    precision: str = "auto",
    memory_limit: int | str | None = None,
    actors: int | None = None,
    cpus: int = 1,
    gpus: float = 0,
    batch_size: int = 64,
) -> "ray.data.Dataset":
    """A lazy dataset of SCHEMA, with one row for each image, in no particular order.

    `images` are files, folders and list files, or a dataset with a `path` column and perhaps a `bytes` column.
    Each actor loads the model once, reserves `cpus` and `gpus`, runs `cpus` threads, and gets `batch_size` images at a
    time. Ray chooses how many there are unless `actors` does. `device` defaults to "cuda" with `gpus`, else "cpu".
    """
    cpus, batch_size = _arguments.integer("cpus", cpus, 1, 1024), _arguments.integer("batch_size", batch_size)
    actors = None if actors is None else _arguments.integer("actors", actors)
    if not 0 <= _arguments.number("gpus", gpus) <= 1:
        raise ArgumentError(f"gpus is {gpus}; expected 0 to 1, since an actor uses one GPU or a share of it")
    ignore_exif = _arguments.flag("ignore_exif", ignore_exif)
    detecting: dict[str, Any] = {"threshold": threshold, "nms": nms, "letterbox": letterbox, "resize": resize}
    loading = _checked_model(model, weights, names, size, detecting) | {
        "device": _arguments.device(device or ("cuda" if gpus else "cpu")),
        "precision": _arguments.word("precision", precision),
        "memory_limit": None if memory_limit is None else _arguments.memory_limit(memory_limit),
        "threads": cpus,
    }
    tables = None if _arrays.is_instance(images, "ray.data", "Dataset") else _path_tables(images, batch_size)

    import ray.data

    dataset: Any = ray.data.from_arrow(tables) if tables else images
    if "path" not in (columns := dataset.columns(fetch_if_missing=False) or ["path"]):
        raise ArgumentError(f"the dataset has the columns {columns}; expected path. Read it with include_paths=True")
    return dataset.map_batches(
        Detector,
        fn_constructor_args=(loading, detecting, ignore_exif, Path.cwd()),
        compute=ray.data.ActorPoolStrategy(size=actors) if actors else ray.data.ActorPoolStrategy(min_size=1),
        num_cpus=cpus,
        num_gpus=gpus,
        batch_size=batch_size,
        batch_format="pyarrow",
    )


def write(rows: "ray.data.Dataset", output: PathLike) -> Summary:
    """Runs what `detect` returned, into Parquet files in a folder or under an address that holds nothing yet.

    The file `_SUCCESS` is written last.
    """
    from ray.exceptions import RayError

    filesystem, folder = _empty_folder(output)
    try:
        filesystem.create_dir(folder)
        # Writers reserve no core, or they would wait for ever for actors that hold them all.
        rows.write_parquet(
            folder,
            filesystem=filesystem,
            schema=SCHEMA,
            min_rows_per_file=_ROWS_IN_A_FILE,
            ray_remote_args={"num_cpus": 0},
        )
        written = pyarrow.dataset.dataset(folder, SCHEMA, filesystem=filesystem)
        summary = Summary(written.count_rows(), written.count_rows(pyarrow.dataset.field("error").is_valid()))
        filesystem.open_output_stream(f"{folder}/_SUCCESS").close()
    except RayError as error:  # its text is a worker's traceback
        raise Error(f"the job failed: {str(error).strip().splitlines()[-1]}") from error
    except OSError as error:
        raise OutputError(f"{output}: cannot be written: {error}") from error
    return summary


def _checked_model(
    model: PathLike,
    weights: PathLike | None,
    names: PathLike | None,
    size: tuple[int, int] | None,
    detecting: dict[str, Any],
) -> dict[str, Any]:
    """`load`'s arguments for any working folder. A mistake shows here, and not in every actor's log."""
    trial = load(model, weights, names, "cpu", threads=1, size=size)
    trial.detect([], **detecting)

    def anchored(given: PathLike | None) -> PathLike | None:  # a known name stays one, and each node pulls it
        return Path(given).absolute() if given and Path(given).exists() else given

    cfg = anchored(f"{model}.cfg" if Path(f"{model}.cfg").is_file() and not Path(model).exists() else model)
    return {
        "model": cfg if trial.info.cfg else model,
        "weights": anchored(weights),
        "names": anchored(names),
        "size": size,
    }


def _path_tables(inputs: PathLike | Iterable[PathLike], rows: int) -> list[pa.Table]:
    """Paths go as bytes, since a file's name need not be UTF-8."""
    several = inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes) else [inputs]
    paths = [os.fsencode(path) for one in several for path in _native.list_images(_arguments.path("images", one))]
    if not paths:
        raise ArgumentError("images is empty; expected files, folders or list files")
    return [pa.table({"path": paths[first : first + rows]}) for first in range(0, len(paths), rows)]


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

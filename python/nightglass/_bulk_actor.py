"""What each of Ray's actors runs. It needs Arrow, but knows nothing of Ray."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from ._errors import ArgumentError, InputError, MemoryError, ModelWarning
from ._images import to_pixels
from ._model import load

_DETECTION = pa.struct(
    [
        ("class_id", pa.int32()),
        ("name", pa.string()),
        ("score", pa.float32()),
        ("box", pa.list_(pa.field("element", pa.float32()))),
    ]
)

SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("detections", pa.list_(pa.field("element", _DETECTION))),
        ("error", pa.string()),
    ],
    metadata={"nightglass.format_version": "1"},
)

_MOST_WAITING_CALLERS = 128


class Detector:
    """Turns a table of `path`, and perhaps `bytes`, into one of SCHEMA. Relative paths start at `folder`."""

    def __init__(self, loading: dict[str, Any], detecting: dict[str, Any], ignore_exif: bool, folder: Path) -> None:
        with warnings.catch_warnings(action="ignore", category=ModelWarning):  # the driver has shown them
            self.model = load(**loading)
        self._detecting = detecting
        self._ignore_exif = ignore_exif
        self._folder = folder
        # On the CPU each thread decodes and then detects. The model makes a GPU's batches from the calls that are
        # waiting, so it gets more callers, of which no more may decode than there are cores.
        info = self.model.info
        waiting = min(info.max_contexts * info.max_batch, _MOST_WAITING_CALLERS) if info.device != "cpu" else 0
        self._callers = ThreadPoolExecutor(info.threads + waiting)
        self._cores = threading.Semaphore(info.threads)

    def __call__(self, batch: pa.Table) -> pa.Table:
        paths = batch["path"].to_pylist()
        contents = batch["bytes"].to_pylist() if "bytes" in batch.column_names else [None] * len(paths)
        return pa.Table.from_pylist(list(self._callers.map(self._row, paths, contents)), SCHEMA)

    def _row(self, path: str | bytes | None, content: bytes | None) -> dict[str, Any]:
        name = os.fsdecode(path or "")
        try:
            pixels = self._decode(name, path, content)
        except (InputError, MemoryError) as error:
            return _failure(name, error)
        try:
            found = self.model.detect(pixels, **self._detecting)
        except (ArgumentError, InputError) as error:  # a failing device is not the image's fault, and ends the job
            return _failure(name, error)
        height, width = pixels.shape[:2]
        shown = [one._asdict() for one in found if not one.name.startswith("dont_show")]
        return {"source": _as_text(name), "width": width, "height": height, "detections": shown}

    def _decode(self, name: str, path: str | bytes | None, content: bytes | None) -> NDArray[Any]:
        if content is None and (not name or "\0" in name):
            raise InputError(f"the row has no bytes, and its path is {path!r}")
        with self._cores:
            image = self._folder / name if content is None else content
            return to_pixels(image, self.model.info.input.channels, False, self._ignore_exif)[0]


def _failure(name: str, error: Exception) -> dict[str, Any]:
    return {"source": _as_text(name), "error": _as_text(str(error))}


def _as_text(text: str) -> str:
    """Parquet's text is UTF-8. Other bytes are spelt out, so that different files keep different names."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")

"""What each of Ray's actors runs. It needs Arrow, but knows nothing of Ray."""

import hashlib
import os
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from . import _native
from ._errors import ArgumentError, InputError, MemoryError, ModelWarning
from ._info import ModelInfo
from ._model import detect_options, load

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

_NOTHING_FOUND = np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int32)


def checksum(model: ModelInfo) -> str:
    """Of the model's files."""
    digest = hashlib.sha256()
    for path in filter(None, (model.cfg, model.weights, model.names_file, model.calibration)):
        of_file = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                of_file.update(block)
        digest.update(of_file.digest())
    return digest.hexdigest()


class Detector:
    """Turns a table of `path`, and perhaps `bytes`, into one of SCHEMA. Relative paths start at `folder`.

    `expected` is the `checksum` that the driver found. Several threads may call it at once.
    """

    def __init__(
        self, loading: dict[str, Any], expected: str, detecting: tuple[Any, ...], ignore_exif: bool, folder: Path
    ) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ModelWarning)  # the driver has shown them
            self.model = load(**loading)
        if checksum(self.model.info) != expected:
            raise InputError(f"{loading['model']}: its files are not those that the job began with. Start it again")
        self._stages = [_native.Stage.detect(self.model._native, detect_options(*detecting)), _native.Stage.hide()]
        self._names = pa.array(self.model.info.names, pa.string())
        self._ignore_exif = ignore_exif
        self._folder = os.fsencode(folder)
        self._device_turn = threading.Lock()

    def __call__(self, batch: pa.Table) -> pa.Table:
        paths = [os.fsencode(path or "") for path in batch["path"].to_pylist()]
        contents = batch["bytes"].to_pylist() if "bytes" in batch.column_names else [None] * len(paths)
        inputs = list(map(self._input, paths, contents))
        usable = [one for one in inputs if not isinstance(one, InputError)]
        # Batches that shared the device would end together, and leave it idle while both are converted and sent.
        with self._device_turn:
            done = iter(_native.run_pipeline(self.model._native, usable, self._stages, self._ignore_exif, True))
        return self._table(paths, [one if isinstance(one, InputError) else next(done) for one in inputs])

    def _input(self, path: bytes, content: bytes | None) -> Any:
        if content is not None:
            return np.frombuffer(content, np.uint8)
        if not path or b"\0" in path:
            return InputError(f"the row has no bytes, and its path is {path!r}")
        return os.path.join(self._folder, path)  # noqa: PTH118 - pathlib would take longer than all the rest

    def _table(self, paths: list[bytes], rows: list[Any]) -> pa.Table:
        """Built column by column, so that no Python object is made for a detection."""
        errors: list[str | None] = [None] * len(rows)
        for index, row in enumerate(rows):
            if isinstance(row, (InputError, ArgumentError, MemoryError)):
                errors[index], rows[index] = _as_text(str(row)), (_NOTHING_FOUND, (), None, None)
            elif isinstance(row, BaseException):  # a failing device is not the image's fault, and ends the job
                raise row
        boxes, scores, class_ids = map(np.concatenate, zip(_NOTHING_FOUND, *(row[0] for row in rows), strict=True))
        sides = pa.ListArray.from_arrays(np.arange(0, boxes.size + 1, 4), boxes.ravel(), _DETECTION.field("box").type)
        found = pa.StructArray.from_arrays([class_ids, self._names.take(class_ids), scores, sides], fields=_DETECTION)
        offsets = np.cumsum([0, *(len(row[0][1]) for row in rows)])
        failed = pa.array([error is not None for error in errors], pa.bool_())
        detections = pa.ListArray.from_arrays(offsets, found, SCHEMA.field("detections").type, mask=failed)
        sources = [_as_text(os.fsdecode(path)) for path in paths]
        return pa.table(
            [sources, [row[2] for row in rows], [row[3] for row in rows], detections, errors], schema=SCHEMA
        )


def _as_text(text: str) -> str:
    """Parquet's text is UTF-8. Other bytes are spelt out, so that different files keep different names."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")

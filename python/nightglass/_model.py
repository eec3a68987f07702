"""Loading and running models."""

import functools
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arguments, _arrays, _native
from ._arguments import PathLike
from ._counts import Line, Shapes, Zone
from ._cuda_images import OnStream, to_cuda_input, with_current_streams
from ._errors import ArgumentError, Error, ModelWarning
from ._images import Input, to_input
from ._info import ModelInfo, model_info
from ._overloads import async_form_of, one_or_many
from ._recipe import Recipe, Stamp, make_recipe, require_same_files, stamps_of
from ._results import Classification, Classifications, Detections, Names
from ._source import Reading, Source, source_in_memory
from ._video import Stream, encode_source

Resize: TypeAlias = Literal["darknet", "opencv"]
Classes: TypeAlias = Iterable[str | int] | str | int | None

# PIL images and arrays of other types are converted before they run, this much at a time.
_CONVERTED_BYTES = 128 << 20


class Model:
    """A network compiled for one device, as `load` returns it.

    Any number of threads may call it at once, with no lock. Its memory is freed with its last reference.
    """

    def __init__(self, recipe: Recipe) -> None:
        self._native = _native.load(recipe.model, recipe.options())
        self._info = model_info(*self._native.info())
        self._origin = (recipe.with_absolute_paths(self._info), stamps_of(self._info))
        self._async_queue = _native.AsyncQueue(self._native)
        _alive[self._origin] = self

    @property
    def info(self) -> ModelInfo:
        return self._info

    @property
    def names(self) -> Names:
        """The classes' names, by class id."""
        return Names(self._info.names)

    @one_or_many(Detections)
    def detect(
        self,
        image: Any,
        threshold: float = 0.25,
        nms: float = 0.45,
        letterbox: bool | None = None,
        resize: Resize = "darknet",
        *,
        bgr: bool = False,
        timeout: float | None = None,
        ignore_exif: bool = False,
        tile: bool = False,
        classes: Classes = None,
        agnostic_nms: bool = False,
    ) -> Detections | list[Detections]:
        """Finds objects in an image, or in each of a list.

        An image is a path, encoded bytes, a PIL image, or a height x width x channels array, in RGB order unless `bgr`.
        An array on the model's GPU, such as PyTorch's or CuPy's, is read there, after the work of the current stream.
        `nms` is the overlap above which the weaker of two boxes goes. `letterbox` is by default the cfg's `letter_box`.
        `timeout` is how many seconds the call may wait for its turn. `tile` finds small objects in a large picture.
        `classes` keeps only these, by name or number. With `agnostic_nms` a box suppresses those of other classes too.
        """
        reading = self._reading(bgr, ignore_exif)
        options = detect_options(threshold, nms, letterbox, resize, timeout, tile, classes, agnostic_nms)
        stage = _native.Stage.detect(self._native, options)
        results = []
        for one, given, ((boxes, scores, class_ids), _, width, height, file, version) in self._run(
            image, stage, reading
        ):
            original = one.array if isinstance(one, OnStream) else one
            source = Source(file, version, reading) if file else source_in_memory(original, given, reading)
            results.append(Detections(boxes, scores, class_ids, self._info.names, source, None, (width, height)))
        return results if isinstance(image, (list, tuple)) else results[0]

    @async_form_of(detect)
    async def detect_async(self, image: Any, *options: Any, timeout: float | None = None, **keywords: Any) -> Any:
        """`detect` on another thread, decoding included. Leave an array unchanged until the call ends."""
        from . import _async  # asyncio is slow to import, and most programs do without it

        detect = functools.partial(self.detect, with_current_streams(image), *options, **keywords)
        return await _async.run(self._async_queue, lambda left: detect(timeout=left), _arguments.timeout(timeout))

    def stream(
        self,
        source: PathLike | int,
        threshold: float = 0.25,
        nms: float = 0.45,
        letterbox: bool | None = None,
        resize: Resize = "darknet",
        *,
        ignore_rotation: bool = False,
        live: bool | None = None,
        stall: float = 5,
        reconnect: float | None = None,
        tls_ca: PathLike | None = None,
        verify_tls: bool = True,
        tile: bool = False,
        classes: Classes = None,
        agnostic_nms: bool = False,
        every: int = 1,
        track: bool = False,
        lines: Iterable[Line] = (),
        zones: Iterable[Zone] = (),
        max_gap: float = 2,
    ) -> Stream:
        """Each frame of a video file, a camera (0) or an address ("rtsp://..."), with what is found in it.

        A `live` source, by default one without a length, gives its newest frame. If it breaks off or is silent for
        `stall` seconds, there is a warning, and it is tried again for `reconnect` seconds or for ever.
        `tls_ca` is a PEM file with the certificates to trust in place of the system's, such as a camera's own.
        `every` takes each Nth frame. `track` gives the results `track_ids`; `lines` and `zones` give them `counts` too.
        """
        shapes = Shapes(lines, zones)
        track = _arguments.flag("track", track) or any(shapes.points)
        arguments = (
            encode_source(source),
            self._native,
            detect_options(threshold, nms, letterbox, resize, None, tile, classes, agnostic_nms),
            _arguments.flag("ignore_rotation", ignore_rotation),
            _arguments.optional_flag("live", live),
            _arguments.number("stall", stall),
            None if reconnect is None else _arguments.number("reconnect", reconnect),
            _arguments.optional_path("tls_ca", tls_ca),
            _arguments.flag("verify_tls", verify_tls),
            _arguments.integer("every", every),
            track,
            _arguments.number("max_gap", max_gap),
            *shapes.points,
        )
        return Stream(arguments, self._info.names, self._reading(False, False), shapes if track else None)

    @one_or_many(Classifications)
    def classify(
        self,
        image: Any,
        top: int = 5,
        resize: Resize = "darknet",
        *,
        bgr: bool = False,
        timeout: float | None = None,
        ignore_exif: bool = False,
    ) -> Classifications | list[Classifications]:
        """The `top` best classes of an image, or of each of a list. The other arguments are those of `detect`."""
        options = _arguments.integer("top", top), _arguments.is_opencv(resize), _arguments.timeout(timeout)
        rows = self._run(image, _native.Stage.classify(self._native, *options), self._reading(bgr, ignore_exif))
        names = self._info.names
        results = [Classifications(Classification(k, names[k], score) for k, score in row[1]) for _, _, row in rows]
        return results if isinstance(image, (list, tuple)) else results[0]

    def forward(
        self, nchw: ArrayLike | _arrays.SupportsDLPack, timeout: float | None = None
    ) -> list[NDArray[np.float32]]:
        """The network alone: N x C x H x W in, and such an array back for each head, or for the last layer."""
        return self._native.forward(_arrays.floats_on_host("the input", nchw), _arguments.timeout(timeout))

    def _run(self, image: Any, stage: _native.Stage, reading: Reading) -> Iterator[tuple[Any, Input, Any]]:
        """Each image, the form in which the pipeline got it, and its row. The first error is raised."""
        images = image if isinstance(image, (list, tuple)) else [image]
        index = 0
        try:
            while index < len(images):
                first, inputs, converted = index, [], 0
                while index < len(images) and converted < _CONVERTED_BYTES:
                    one = images[index]
                    given = to_cuda_input(one, self._info.device, reading.channels, reading.bgr) or to_input(
                        one, *reading
                    )
                    inputs.append(given)
                    converted += given[0].nbytes if type(given) is tuple and given[0] is not one else 0
                    converted += getattr(one, "nbytes", 0) if type(given) is _native.CudaImage else 0
                    index += 1
                rows = _native.run_pipeline(self._native, inputs, [stage], reading.ignore_exif, False)
                if isinstance(rows[-1], BaseException):
                    index = first + len(rows) - 1
                    raise rows.pop()
                yield from zip(images[first:index], inputs, rows, strict=True)
        except Error as error:
            if images is image:
                # As add_note does, which Python 3.10 lacks.
                error.__dict__.setdefault("__notes__", []).append(
                    f"This is about the image at index {index} of the list."
                )
            raise

    def _reading(self, bgr: object, ignore_exif: object) -> Reading:
        channels = self._info.input.channels
        return Reading(channels, _arguments.flag("bgr", bgr), _arguments.flag("ignore_exif", ignore_exif))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self._origin

    def __copy__(self) -> "Model":
        return self

    def __deepcopy__(self, memo: object) -> "Model":
        return self

    def __repr__(self) -> str:
        info = self._info
        return (
            f"<nightglass.Model {info.name!r}, {info.input.width}x{info.input.height}, {info.device}, {info.precision}>"
        )


def detect_options(
    threshold: object,
    nms: object,
    letterbox: object,
    resize: object,
    timeout: object = None,
    tile: object = False,
    classes: object = None,
    agnostic_nms: object = False,
) -> _native.DetectOptions:
    return _native.DetectOptions(
        _arguments.number("threshold", threshold),
        _arguments.number("nms", nms),
        _arguments.optional_flag("letterbox", letterbox),
        _arguments.is_opencv(resize),
        _arguments.timeout(timeout),
        _arguments.flag("tile", tile),
        class_choices(classes) or [],
        _arguments.flag("agnostic_nms", agnostic_nms),
    )


def class_choices(classes: object) -> list[str | int] | None:
    if classes is None:
        return None
    several = classes if isinstance(classes, Iterable) and not isinstance(classes, str | bytes) else [classes]
    choices: list[str | int] = [
        _arguments.word("a class", one) if isinstance(one, str) else _arguments.integer("a class", one, 0)
        for one in several
    ]
    if not choices:
        raise ArgumentError("classes is empty; expected names or numbers, or None for all")
    return choices


def load(
    model: PathLike,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    size: tuple[int, int] | None = None,
    memory_limit: int | str | None = None,
    *,
    max_contexts: int | None = None,
    max_batch: int | None = None,
    seed_missing_weights: int | None = None,
    calibration: PathLike | None = None,
    make_up_calibration: bool = False,
) -> Model:
    """Loads a cfg file, a folder that holds one model, "demo", or a known name such as "yolov4-tiny".

    Weights and names are by default beside the cfg. A known name is downloaded on first use. `device` is "auto", "cpu",
    "cuda", "cuda:N", "opencl", "opencl:N" or "reference".
    `size` is (width, height). `memory_limit` is bytes on the device, or text such as "512M". `max_contexts` batches of
    up to `max_batch` images run at once. For timing, `seed_missing_weights` generates weights if there are none.

    `precision="int8"` needs what `quantize` wrote: beside the weights, or named as `calibration`. For timing,
    `make_up_calibration` guesses one if there is none.
    """
    limits = memory_limit, max_contexts, max_batch
    rest = seed_missing_weights, calibration, make_up_calibration
    recipe = make_recipe(model, weights, names, device, precision, threads, size, *limits, *rest)
    loaded = Model(recipe.located(with_weights=True))
    _warn(loaded.info)
    return loaded


def inspect(
    model: PathLike,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
    size: tuple[int, int] | None = None,
    memory_limit: int | str | None = None,
    *,
    max_contexts: int | None = None,
    max_batch: int | None = None,
    seed_missing_weights: int | None = None,
    calibration: PathLike | None = None,
    make_up_calibration: bool = False,
) -> ModelInfo:
    """What `load` would build, without loading the weights or allocating the memory."""
    limits = memory_limit, max_contexts, max_batch
    rest = seed_missing_weights, calibration, make_up_calibration
    recipe = make_recipe(model, weights, names, device, precision, threads, size, *limits, *rest)
    recipe = recipe.located(with_weights=False)
    info = model_info(*_native.inspect(recipe.model, recipe.options()))
    _warn(info)
    return info


def _warn(info: ModelInfo) -> None:
    for warning in info.warnings:
        warnings.warn(warning, ModelWarning, stacklevel=3)


# Unpickling reuses a model that this process has, or inherited through a fork.
_alive: weakref.WeakValueDictionary[tuple[Recipe, frozenset[Stamp]], Model] = weakref.WeakValueDictionary()
# A pool's worker drops its arguments after every task, so the last few models that unpickling loaded are kept.
_unpickled: deque[Model] = deque(maxlen=4)


def _unpickle(recipe: Recipe, stamps: frozenset[Stamp]) -> Model:
    try:
        require_same_files(stamps, frozenset(Stamp.of(Path(stamp.path)) for stamp in stamps))
        model = _alive.get((recipe, stamps))
        if model is None:
            model = Model(recipe)
            require_same_files(stamps, stamps_of(model.info))
            _unpickled.append(model)
    except Error as error:
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing is None or multiprocessing.parent_process() is None:
            raise
        return _FailedModel(error)
    return model


class _FailedModel(Model):
    """Raises at its first use. A pool's worker that fails while unpickling dies, and the pool waits for ever."""

    def __init__(self, error: Error) -> None:
        self._error = error

    def __getattr__(self, name: str) -> NoReturn:
        raise self._error

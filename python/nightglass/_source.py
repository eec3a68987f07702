"""What a result remembers of its image, so that it can be drawn later."""

import contextlib
import os
import weakref
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

# Results keep callers' images alive up to about this much in all, so that those of a whole video can be collected.
KEPT_BYTES = 256 << 20


class Reading(NamedTuple):
    """The arguments that `to_pixels` takes after the image."""

    channels: int
    bgr: bool
    ignore_exif: bool


class Source:
    """A path, or the caller's own object: never a copy or the decoded pixels."""

    __slots__ = ("__weakref__", "_image", "reading")

    def __init__(self, image: Any, pixel_bytes: int, reading: Reading) -> None:
        self.reading = reading
        self._image = image
        if isinstance(image, str | os.PathLike):
            self._image = Path(os.fsdecode(image)).absolute()
        elif image is not None:
            _keepers[weakref.ref(self, _forget)] = None
            _make_room(len(image) if isinstance(image, bytes | bytearray) else pixel_bytes)

    def image(self) -> Any:
        """None if it is gone."""
        image = self._image
        return image() if isinstance(image, weakref.ref) else image

    def let_go(self) -> None:
        """From now on the image lives only as long as the caller keeps it."""
        try:
            self._image = weakref.ref(self._image)
        except TypeError:
            self._image = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Source, (self._image if isinstance(self._image, Path) else None, 0, self.reading)


# The sources that keep an image alive, oldest first. Each use is one atomic step, so no lock can be caught by a fork.
_keepers: OrderedDict[weakref.ref[Source], None] = OrderedDict()


def _forget(keeper: weakref.ref[Source]) -> None:
    _keepers.pop(keeper, None)


def _make_room(image_bytes: int) -> None:
    while len(_keepers) > 1 and len(_keepers) * image_bytes > KEPT_BYTES:
        with contextlib.suppress(KeyError):
            if oldest := _keepers.popitem(last=False)[0]():
                oldest.let_go()

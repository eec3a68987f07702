"""The library's errors. The extension raises them by name."""

import builtins


class Error(Exception):
    """The base of everything that nightglass raises."""


class ArgumentError(Error, ValueError):
    """An option or argument that cannot be right, whatever the files hold."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument of the wrong type."""


class InputError(Error):
    """A file or image that is missing, unreadable or malformed."""


class OutputError(Error):
    """A file that could not be written."""


class DeviceError(Error):
    """A device that is absent, unsuitable or failing."""


class MemoryError(Error, builtins.MemoryError):
    """Too little memory, on the host or a device, or under a limit."""


class DivergenceError(Error):
    """Training whose loss or weights are no longer finite."""


class RankError(Error):
    """Ranks that cannot reach each other. Any other error of one rank is raised on all, but this one may not be."""


class TimeoutError(Error, builtins.TimeoutError):
    """A call that did not get its turn within its timeout."""


class ModelWarning(UserWarning):
    """Something in a model's files that looks wrong, but does not stop it from loading."""


class DatasetWarning(UserWarning):
    """Something in a dataset that is left out or looks wrong, but does not stop the work."""


class VideoWarning(UserWarning):
    """A live source that is lost or back, or damage in a video that does not end it."""

"""Turns what callers pass into the plain values that the extension takes. The library checks their ranges."""

import contextlib
import operator
import os
import reprlib
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._errors import ArgumentError, ArgumentTypeError

PathLike: TypeAlias = str | os.PathLike[str]

INT_MAX = 2**31 - 1


def wrong_type(name: str, value: object, expected: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} is {reprlib.repr(value)}, of type {type(value).__name__}; expected {expected}")


def number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, str | bytes | bool) and getattr(value, "ndim", 0) == 0:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(value)
    raise wrong_type(name, value, "a number")


def integer(name: str, value: Any, least: int = 1, most: int = INT_MAX) -> int:
    if isinstance(value, bool) or getattr(value, "ndim", 0) != 0:
        raise wrong_type(name, value, "an integer")
    try:
        result = operator.index(value)
    except TypeError:
        raise wrong_type(name, value, "an integer") from None
    if not least <= result <= most:
        raise ArgumentError(f"{name} is {result}; expected {least} to {most}")
    return result


def count_or_zero(name: str, value: object) -> int:
    return 0 if value is None else integer(name, value, 0)


def flag(name: str, value: object) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    raise wrong_type(name, value, "True or False")


def optional_flag(name: str, value: object) -> bool | None:
    return None if value is None else flag(name, value)


def word(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(name, value, "a string")
    return value.encode(errors="backslashreplace").decode()


def device(value: object) -> str:
    return word("device", str(value) if type(value).__module__ == "torch" else value)


def encoded_path(name: str, value: Any) -> bytes:
    try:
        encoded = os.fsencode(value)
    except (TypeError, UnicodeError):
        raise wrong_type(name, value, "a path") from None
    if b"\0" in encoded:
        raise ArgumentError(f"{name} is {reprlib.repr(value)}; expected a path, which cannot hold a zero byte")
    return encoded


def path(name: str, value: object) -> str:
    return os.fsdecode(encoded_path(name, value))


def optional_path(name: str, value: object) -> str:
    return "" if value is None else path(name, value)


def size(value: Any) -> tuple[int, int]:
    try:
        width, height = value
    except (TypeError, ValueError):
        raise wrong_type("size", value, "(width, height)") from None
    return integer("the width in size", width), integer("the height in size", height)


def optional_size(value: object) -> _native.Size | None:
    return None if value is None else _native.Size(*size(value))


def memory_limit(value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, str):
        return _native.parse_bytes(word("memory_limit", value))
    return integer("memory_limit", value, 0, 2**63 - 1)


def is_opencv(resize: object) -> bool:
    if not isinstance(resize, str):
        raise wrong_type("resize", resize, '"darknet" or "opencv"')
    if resize not in ("darknet", "opencv"):
        raise ArgumentError(f'resize is {resize!r}; expected "darknet" or "opencv"')
    return resize == "opencv"


def timeout(value: object) -> float | None:
    return None if value is None else number("timeout", value)

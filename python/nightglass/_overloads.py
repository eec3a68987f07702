"""The types of the methods that take an image or a list of them, so that each states its arguments once."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from ._images import ImageLike

P = ParamSpec("P")
One = TypeVar("One", covariant=True)
Many = TypeVar("Many", covariant=True)


class OneOrMany(Protocol[P, One, Many]):
    @overload
    def __call__(self, image: ImageLike, *args: P.args, **kwargs: P.kwargs) -> One: ...
    @overload
    def __call__(self, image: list[Any] | tuple[ImageLike, ...], *args: P.args, **kwargs: P.kwargs) -> Many: ...


def one_or_many(
    result: type[One],
) -> Callable[[Callable[Concatenate[Any, Any, P], object]], OneOrMany[P, One, list[One]]]:
    """Tells type checkers that a method gives a `result` for an image, and a list of those for a list."""
    return lambda method: cast(Any, method)


def async_form_of(
    method: OneOrMany[P, One, Many],
) -> Callable[[Any], OneOrMany[P, Coroutine[Any, Any, One], Coroutine[Any, Any, Many]]]:
    """Gives a coroutine the signature of `method`, for type checkers and for `help`. It keeps its name and its text."""
    return cast("Callable[[Any], Any]", functools.wraps(method, assigned=()))

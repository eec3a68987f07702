"""Awaits a call on the extension's threads."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from . import _native
from ._errors import TimeoutError

T = TypeVar("T")


async def run(queue: _native.AsyncQueue, call: Callable[[float | None], T], timeout: float | None) -> T:
    """`call` is given what remains of `timeout`. If cancelled before it starts, it never does."""
    job: Future[T] = Future()
    submitted = time.monotonic()
    # The library refuses a timeout that is negative or NaN.
    limit = timeout if timeout is not None and timeout >= 0 else None

    def task() -> None:
        try:
            if job.set_running_or_notify_cancel():
                job.set_result(call(timeout if limit is None else max(limit - (time.monotonic() - submitted), 0)))
        except BaseException as error:
            job.set_exception(error)

    must_wait = queue.submit(task)
    result = asyncio.wrap_future(job)
    try:
        if must_wait and limit is not None:
            await asyncio.wait([result], timeout=limit)
            if job.cancel():
                raise TimeoutError(f"the model was still busy after {limit:g} s. Allow more, or make fewer calls")
        return await result
    finally:
        result.cancel()

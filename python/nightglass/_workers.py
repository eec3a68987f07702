"""The threads behind `detect_async`.

A ThreadPoolExecutor would hold up the interpreter's exit, refuse work once that begins, and hang in a forked child.
"""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ._errors import TimeoutError

T = TypeVar("T")

_IDLE_SECONDS = 5.0


class Workers:
    """Up to `limit` daemon threads that take jobs in order. They start when needed and end when idle."""

    def __init__(self, limit: int) -> None:
        self.process = os.getpid()
        self._limit = limit
        self._changed = threading.Condition()
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads = 0
        self._unfinished = 0

    async def run(self, call: Callable[[float | None], T], timeout: float | None) -> T:
        """Awaits `call`, which is given what remains of `timeout`. If cancelled before it starts, it never does."""
        job: Future[T] = Future()
        submitted = time.monotonic()
        # The library refuses a timeout that is negative or NaN.
        limit = timeout if timeout is not None and timeout >= 0 else None

        def start() -> T:
            return call(timeout if limit is None else max(limit - (time.monotonic() - submitted), 0))

        must_wait = self._submit(job, start)
        result = asyncio.wrap_future(job)
        try:
            if must_wait and limit is not None:
                await asyncio.wait([result], timeout=limit)
                if job.cancel():
                    raise TimeoutError(f"the model was still busy after {limit:g} s. Allow more, or make fewer calls")
            return await result
        finally:
            result.cancel()

    def _submit(self, job: Future[T], call: Callable[[], T]) -> bool:
        """Returns whether every thread is taken."""
        with self._changed:
            if self._threads <= self._unfinished and self._threads < self._limit:
                threading.Thread(target=self._serve, name="nightglass", daemon=True).start()
                self._threads += 1
            self._jobs.append((job, call))
            self._unfinished += 1
            self._changed.notify()
            return self._unfinished > self._limit

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        """A function of its own, so that an idle thread holds no model, image or result."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._jobs, _IDLE_SECONDS):
                self._threads -= 1
                return False
            job, call = self._jobs.popleft()
        try:
            try:
                if not job.set_running_or_notify_cancel():
                    return True
                result = call()
            finally:
                with self._changed:
                    self._unfinished -= 1
        except BaseException as error:
            job.set_exception(error)
            del job  # the traceback holds this frame
        else:
            job.set_result(result)
        return True

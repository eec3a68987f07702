"""Long calls into the extension."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")


def run_watched(work: Callable[[], Result], look: Callable[[], None], stop: Callable[[], None]) -> Result:
    """Gives `work` a thread of its own, so that this one stays in Python, where signals are handled.

    `look` is called ten times a second, and once more at the end. After an exception, `stop` must make `work` end.
    """
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(work)
        try:
            ended = False
            while not ended:
                ended = bool(wait([run], 0.1).done)
                look()
        finally:
            stop()
    return run.result()


@contextmanager
def sigterm_as_exit() -> Iterator[None]:
    """Makes SIGTERM a SystemExit, so that work can be saved, unless the program handles that signal itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

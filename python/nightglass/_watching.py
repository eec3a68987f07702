"""Long calls into the extension."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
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

"""Lets the interpreter exit while daemon threads are inside the extension.

interpreter.h deals with those that gave up the GIL on purpose. Before Python 3.12, any allocation
may start the garbage collector, so a thread can also lose the GIL in a finalizer. Ending it there aborts the process.
"""

import atexit
import gc
import sys
import time
import weakref

_LONGEST_WAIT_SECONDS = 1.0


class _Cycle:
    def __init__(self) -> None:
        self.itself = self


def _finish_collecting() -> None:
    if len(sys._current_frames()) == 1:
        return
    gc.set_threshold(0)  # the interpreter's own last collections still happen
    garbage = weakref.ref(_Cycle())
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    gc.collect(0)
    # A collection does nothing while another thread is in one.
    while garbage() is not None and time.monotonic() < deadline:
        time.sleep(0.001)
        gc.collect()


def guard_exit() -> None:
    if sys.version_info < (3, 12):
        atexit.register(_finish_collecting)

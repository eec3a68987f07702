"""`python -m nightglass` is the `nightglass` command."""

import os
import signal
import sys

from . import _native

if __name__ == "__main__":
    # Python's handlers would not run until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(_native.run_command([os.fsencode(argument) for argument in sys.argv[1:]]))

"""Kills a Dask worker at an exact point: when it, or a child of it, makes a folder that a trap names."""

import fnmatch
import os
import signal
import sys
from pathlib import Path


def _spring(event, arguments):
    if event == "os.mkdir":
        for trap in Path(os.environ["TRAPS"]).iterdir():
            try:
                if fnmatch.fnmatch(str(Path(arguments[0]).absolute()), trap.read_text()):
                    trap.unlink()
                    os.kill(os.getppid() if sys.argv[0] == "-c" else os.getpid(), signal.SIGKILL)
                    os._exit(1)
            except FileNotFoundError:  # another process was quicker
                pass


if "TRAPS" in os.environ:
    sys.addaudithook(_spring)

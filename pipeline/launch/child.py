"""The program of a rank or a coordinator. Its work arrives on a socket that only its parent holds."""

import logging
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from pipeline.errors import RunError, UserError

BEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Host:
    """The Dask worker that started this process."""

    ip: str
    scheduler: str
    security: Any


class Parent:
    def __init__(self, connection: Connection, host: Host | None) -> None:
        self.host, self._connection, self._lock = host, connection, threading.Lock()

    def send(self, kind: str, value: Any = None) -> None:
        with self._lock:
            self._connection.send((kind, value))

    def relay_log(self) -> None:
        send = self.send

        class Relay(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                send("log", (record.levelno, record.getMessage()))

        logging.getLogger("graphmill").setLevel(logging.INFO)
        logging.getLogger("graphmill").addHandler(Relay())


def _exit_with_parent() -> None:
    """The pipe closes however the parent ends, SIGKILL included."""
    os.read(0, 1)
    os._exit(1)


def _beat(parent: Parent) -> None:
    while True:
        parent.send("beat")
        time.sleep(BEAT_SECONDS)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    connection = Connection(int(sys.argv[1]))
    work, host = connection.recv()
    parent = Parent(connection, host)
    threading.Thread(target=_beat, args=[parent], daemon=True).start()
    try:
        result = pickle.loads(work)(parent)
        sys.stdout.flush()
        parent.send("done", result)
    except (UserError, RunError, OSError) as error:
        parent.send("error", error)
    except KeyboardInterrupt:
        os._exit(130)
    except Exception as error:
        traceback.print_exc()
        parent.send("crashed", f"{type(error).__name__}: {error}"[:500])
    # The parent ends all ranks at once. One that left first could fail another's last collective, and
    # tearing down torch's and DGL's threads sometimes aborts.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Event().wait()

"""Keeping one child process: from a thread of this process, or from a task on a Dask worker."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe

from pipeline.launch.child import Host

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Child:
    work: bytes  # a pickled function of its `Parent`
    environment: dict[str, str]  # on this machine, the user's own variables replace these
    silence: float | None = None  # seconds after which it counts as frozen
    grace: float = 0  # seconds to tidy up in, when it is ended


def keep(
    child: Child, send: Callable[[bytes], None], is_wanted: Callable[[], bool], host: Host | None = None
) -> None:
    """Passes on its messages until it ends or is no longer wanted. While it is quiet, we beat for it."""
    ours, theirs = Pipe()
    # PYTHONSAFEPATH, or a user's own pipeline.py would shadow ours.
    environment = {"OPENBLAS_NUM_THREADS": "1", **child.environment, **os.environ, "PYTHONSAFEPATH": "1"}
    if host:  # Dask's nanny has set these for the worker's own threads
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"):
            environment.pop(name, None)
        environment |= child.environment
    # A session of its own keeps Ctrl-C for the parent, which then ends its children itself.
    process = subprocess.Popen(
        [sys.executable, "-c", "from pipeline.launch.child import main; main()", str(theirs.fileno())],
        stdin=subprocess.PIPE,
        stdout=2,
        env=environment,
        pass_fds=[theirs.fileno()],
        start_new_session=True,
    )
    theirs.close()
    with ours, process:
        try:
            ours.send((child.work, host))
            quiet = 0  # polls, and not seconds: time in which this process was suspended doesn't count
            while is_wanted():
                quiet = 0 if ours.poll(_POLL_SECONDS) else quiet + 1
                if not quiet:
                    send(ours.recv_bytes())
                elif child.silence and quiet * _POLL_SECONDS > child.silence:
                    send(pickle.dumps(("crashed", f"it was silent for {child.silence:g} s")))
                    return
                elif not quiet % 10:
                    send(pickle.dumps(("beat", None)))
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(child.grace)
        except (EOFError, ConnectionError):
            send(pickle.dumps(("crashed", f"its exit status was {process.wait()}")))
        finally:
            process.kill()


def keep_on_worker(child: Child, topic: str, number: int) -> None:
    """Dask can't stop a running task, but it marks one that no client wants any more."""
    from distributed import get_worker, secede

    worker = get_worker()
    key = worker.get_current_task()
    secede()

    def is_wanted() -> bool:
        state = getattr(worker.state.tasks.get(key), "state", None)
        return state in ("executing", "long-running") and worker.status.name in ("running", "paused")

    host = Host(worker.ip, worker.scheduler.address, worker.security)
    keep(child, lambda message: worker.log_event(topic, [number, message]), is_wanted, host)

"""A group of child processes, and their messages."""

import math
import pickle
import queue
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self

from pipeline.errors import RunError
from pipeline.launch.hosting import Child, keep, keep_on_worker


class LostError(RunError):
    """A process died or froze. `worker` is named if it is to blame."""

    def __init__(self, message: str, worker: str | None = None) -> None:
        super().__init__(message)
        self.worker = worker


class Children:
    """With a Dask `client` they run on its workers. Leaving the context ends them all."""

    def __init__(self, client: Any = None, timeout: float = 60) -> None:
        self._client, self._timeout, self._topic = client, timeout, f"graphmill-{uuid.uuid4().hex}"
        self._inbox, self._ending = queue.SimpleQueue[tuple[int, bytes]](), threading.Event()
        self._names: list[str] = []
        self._threads: list[threading.Thread] = []
        self._tasks: list[tuple[str, Any]] = []

    def __enter__(self) -> Self:
        if self._client:
            self._client.subscribe_topic(self._topic, lambda event: self._inbox.put(tuple(event[1])))
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        for thread in self._threads:
            thread.join()
        if self._client and self._client.status == "running":
            with suppress(OSError):
                self._client.cancel([future for _, future in self._tasks])
                self._client.unsubscribe_topic(self._topic)

    def start(self, name: str, child: Child, worker: str | None = None) -> None:
        number = len(self._names)
        self._names.append(name)
        if worker:
            task = partial(keep_on_worker, child, self._topic, number)
            key = f"graphmill-{name.lower().replace(' ', '-')}-{uuid.uuid4().hex}"
            self._tasks.append((worker, self._client.submit(task, key=key, workers=[worker], priority=1)))
            return
        arguments = (
            child,
            lambda message: self._inbox.put((number, message)),
            lambda: not self._ending.is_set(),
        )
        self._threads.append(threading.Thread(target=keep, args=arguments, daemon=True))
        self._threads[-1].start()

    def _check_workers(self, quiet: dict[int, int]) -> None:
        """A task that is pinned to a dead worker would wait for ever."""
        try:
            present = self._client.nthreads() if self._client.status == "running" else None
        except OSError:
            present = None
        if present is None:
            raise RunError("The connection to the Dask scheduler was lost. Run again to resume.")
        for number, (worker, future) in enumerate(self._tasks):
            quiet[number] = quiet.get(number, 0) + 1
            if future.status == "error":
                raise RunError(
                    f"{self._names[number]} could not be started on {worker}: {future.exception()}"
                )
            if worker not in present or quiet[number] > self._timeout:
                raise LostError(f"{self._names[number]} was lost with its worker, {worker}.", worker)

    def messages(self, seconds: float = math.inf) -> Iterator[tuple[str, Any]]:
        """(kind, value), until all are done. The first failure is raised."""
        done, quiet, checked = set[int](), dict[int, int](), time.monotonic()
        deadline = checked + seconds
        while len(done) < len(self._names):
            if time.monotonic() > deadline:
                raise TimeoutError
            try:
                number, message = self._inbox.get(timeout=0.2)
            except queue.Empty:
                pass
            else:
                (kind, value), quiet[number] = pickle.loads(message), 0
                if kind == "error":
                    raise value
                if kind == "crashed":
                    raise LostError(f"{self._names[number]} ended: {value}.")
                done |= {number} if kind == "done" else set()
                if kind != "beat":
                    yield kind, value
            if self._client and time.monotonic() - checked > 1:
                self._check_workers(quiet)
                checked = time.monotonic()

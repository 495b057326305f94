"""Dask tasks under a memory budget, on this machine's threads or on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import dask.threaded
import psutil
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from pipeline import progress
from pipeline.config.job import ClusterConfig
from pipeline.errors import UserError

T = TypeVar("T")

# A task holds several copies of its chunk at once, and per-node arrays need their half of the budget.
_CHUNKS_PER_TASK = 24
_MAX_CHUNK = 96 << 20
_MIN_TASK_MEMORY = 128 << 20


@dataclass(frozen=True)
class Workers:
    cores: int
    memory: int
    client: Any = None

    @property
    def chunk_bytes(self) -> int:
        """How much data a task should take at a time."""
        return max(64, min(self.memory // (self.cores * _CHUNKS_PER_TASK), _MAX_CHUNK))

    def share_of(self, total_bytes: int) -> int:
        """A chunk size at which even a modest job gives every core a few tasks."""
        return min(self.chunk_bytes, max(total_bytes // (4 * self.cores), 1 << 20))

    def map(self, label: str, function: Callable[..., T], items: Iterable[Any], *shared: Any) -> list[T]:
        """[function(item, *shared) for item in items]. A task may run twice, so it must be idempotent."""
        items = list(items)
        if not items:
            return []
        with progress.bar(label) as update:
            finished = count(1)

            def tick(*_: Any) -> None:
                update(next(finished), len(items))

            if self.client is not None:
                return self._map_remotely(function, items, shared, tick)
            # Arrow, NumPy and our kernels release the GIL, so threads use every core and share arrays.
            tasks = {
                (label, number): (partial(function, item, *shared),) for number, item in enumerate(items)
            }
            with ThreadPoolExecutor(self.cores) as pool:
                callbacks = [Callback(posttask=tick)._callback]
                return list(dask.threaded.get(tasks, list(tasks), pool=pool, callbacks=callbacks))

    def _map_remotely(
        self, function: Callable[..., T], items: list[Any], shared: tuple[Any, ...], tick: Callable[[], None]
    ) -> list[T]:
        from distributed import as_completed

        [sent] = self.client.scatter([partial(_call, function, shared)], broadcast=True, hash=False)
        futures = [self.client.submit(_apply, sent, partial(_identity, item), pure=False) for item in items]
        for _ in as_completed(futures, with_results=True, loop=self.client.loop):
            tick()
        return list(self.client.gather(futures))


def _call(function: Callable[..., T], shared: tuple[Any, ...], item: Any) -> T:
    return function(item, *shared)


def _identity(item: T) -> T:
    """Hides an item from Dask, which would otherwise look inside it for tasks."""
    return item


def _apply(function: Callable[[Any], T], item: Callable[[], Any]) -> T:
    return function(item())


@contextmanager
def connect(cluster: ClusterConfig) -> Iterator[Workers]:
    if cluster.address is None:
        memory = cluster.memory or _machine_memory() // 2
        yield Workers(cluster.cores or max(1, min(CPU_COUNT, memory // _MIN_TASK_MEMORY)), memory)
        return
    from distributed import Client

    try:
        client = Client(cluster.address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"No Dask scheduler answers at cluster.address, {cluster.address}: {error}"
        ) from error
    with client:
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise UserError(
                f"The Dask scheduler at {cluster.address} has no workers. Start some, then run again."
            )
        memory = cluster.memory or sum(worker["memory_limit"] or _machine_memory() for worker in workers) // 2
        yield Workers(cluster.cores or sum(worker["nthreads"] for worker in workers), memory, client)


def spare_memory() -> int:
    """What a process may fill, and still leave the system room for mapped files."""
    return min(_machine_memory(), psutil.virtual_memory().available) // 2


def _machine_memory() -> int:
    """The smaller of the machine's memory and the container's limit.

    Dask knows it too, but takes 0.3 s to import.
    """
    files = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
    limits = [file.read_text().strip() for file in files if file.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])

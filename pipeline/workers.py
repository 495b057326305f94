"""Dask tasks under a memory budget, on this machine's threads or on a cluster."""

import tempfile
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, TypeVar

import dask.threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from pipeline import progress
from pipeline.config.operation import ClusterConfig
from pipeline.errors import RunError
from pipeline.launch.cluster import Cluster
from pipeline.launch.shipping import pack, unpack
from pipeline.machine import machine_memory
from pipeline.store.remote import Remote

T = TypeVar("T")

# A task holds several copies of its chunk at once, and per-node arrays need their half of the budget.
_CHUNKS_PER_TASK = 24
_MAX_CHUNK = 96 << 20
_MIN_TASK_MEMORY = 128 << 20


@dataclass(frozen=True)
class Workers:
    cores: int  # on one host, as `memory` is
    memory: int
    cluster: Cluster | None = None
    width: int = 0  # the cluster's threads
    remote: Remote | None = None  # where the hosts have no folder in common
    ships: bool = False

    @classmethod
    def of(cls, config: ClusterConfig, cluster: Cluster | None = None, root: Path | None = None) -> "Workers":
        if cluster is None:
            memory = config.memory or machine_memory() // 2
            return cls(config.cores or max(1, min(CPU_COUNT, memory // _MIN_TASK_MEMORY)), memory)
        found = cluster.workers()
        least = min(found, key=lambda worker: worker.memory / worker.threads)
        width, remote = sum(worker.threads for worker in found), Remote.of(root) if root else None
        return cls(config.cores or least.threads, config.memory or least.memory // 2, cluster, width, remote)

    @property
    def readers(self) -> "Workers":
        """For tasks that read nothing in the workdir. With no common folder, what they write comes back."""
        return replace(self, ships=self.remote is not None)

    @property
    def tasks_at_once(self) -> int:
        return self.width if self.cluster and (self.ships or not self.remote) else self.cores

    def reachable(self, scratch: Path) -> str:
        """A folder that every task can read and write."""
        return self.remote.url_of(scratch) if self.remote and self.ships else str(scratch)

    @property
    def chunk_bytes(self) -> int:
        """How much data a task should take at a time."""
        return max(64, min(self.memory // (self.cores * _CHUNKS_PER_TASK), _MAX_CHUNK))

    def share_of(self, total_bytes: int) -> int:
        """A chunk size at which even a modest job gives every core a few tasks."""
        return min(self.chunk_bytes, max(total_bytes // (4 * self.tasks_at_once), 1 << 20))

    def map(self, label: str, function: Callable[..., T], items: Iterable[Any], *shared: Any) -> list[T]:
        """[function(item, *shared) for item in items]. A task may run twice, so it must be idempotent."""
        items = list(items)
        if not items:
            return []
        with progress.bar(label) as update:
            finished = count(1)

            def tick(*_: Any) -> None:
                update(next(finished), len(items))

            if self.cluster and (self.ships or not self.remote):
                return self._map_remotely(
                    self.cluster.client, label, partial(_call, function, shared), items, tick
                )
            # Arrow, NumPy and our kernels release the GIL, so threads use every core and share arrays.
            tasks = {
                (label, number): (partial(function, item, *shared),) for number, item in enumerate(items)
            }
            with ThreadPoolExecutor(self.cores) as pool:
                callbacks = [Callback(posttask=tick)._callback]
                return list(dask.threaded.get(tasks, list(tasks), pool=pool, callbacks=callbacks))

    def _map_remotely(
        self,
        client: Any,
        label: str,
        function: Callable[[Any], T],
        items: list[Any],
        tick: Callable[[], None],
    ) -> list[T]:
        from distributed import KilledWorker, as_completed

        root = self.remote.root if self.remote else None
        # The result of a task, which Dask makes again if the workers that had it are lost.
        sent = client.submit(partial(_identity, pack(function, root) if root else function), pure=False)
        waiting, numbers, results = iter(enumerate(items)), {}, dict[int, T]()
        running = as_completed(loop=client.loop)

        def submit(most: int) -> None:
            for number, item in islice(waiting, most):
                task = partial(_run_apart, pack(item, root)) if root else partial(_run, item)
                future = client.submit(task, sent, key=f"{label.replace(' ', '-')}-{uuid.uuid4().hex}")
                numbers[future.key] = number
                running.add(future)

        submit(2 * self.width)  # only so many, since results wait in the workers' memory
        for future in running:
            try:
                result = future.result()
            except (KilledWorker, CancelledError) as error:
                raise RunError(f"{label} failed on the cluster: {error}") from error
            results[numbers.pop(future.key)] = _receive(root, *result) if root else result
            submit(1)
            tick()
        return [results[number] for number in range(len(items))]


def _call(function: Callable[..., T], shared: tuple[Any, ...], item: Any) -> T:
    return function(item, *shared)


def _identity(item: T) -> T:
    return item


def _run(item: Any, function: Callable[[Any], T]) -> T:
    return function(item)


def _run_apart(item: bytes, function: bytes) -> tuple[bytes, dict[str, bytes]]:
    """In an empty folder that stands for the workdir. Returns the result, and the files written."""
    from distributed import get_worker

    with tempfile.TemporaryDirectory(dir=get_worker().local_directory) as temporary:
        root = Path(temporary)
        result = unpack(function, root.joinpath)(unpack(item, root.joinpath))
        files = (path for path in root.rglob("*") if path.is_file())
        return pack(result, root), {str(path.relative_to(root)): path.read_bytes() for path in files}


def _receive(root: Path, result: bytes, files: dict[str, bytes]) -> Any:
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return unpack(result, root.joinpath)

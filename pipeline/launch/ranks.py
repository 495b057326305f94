"""Running one job on every rank: in this process, as its children, or as a gang on Dask workers."""

import logging
import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from dask.system import CPU_COUNT

from gnn.distributed import Ranks
from gnn.options import TrainOptions
from pipeline.config.operation import ClusterConfig
from pipeline.errors import RunError, UserError
from pipeline.launch.children import Children, LostError
from pipeline.launch.cluster import Cluster
from pipeline.launch.hosting import Child
from pipeline.launch.rank import Rank
from pipeline.launch.seats import Seat, choose_seats
from pipeline.launch.shipping import pack
from pipeline.store.mirror import evict
from pipeline.store.remote import Remote, shown

Emit = Callable[[dict[str, Any]], None]
Job = Callable[[Ranks, Emit], None]
log = logging.getLogger("graphmill")
_RESTARTS = 3  # in a row, with nothing saved between them


def device_type(options: TrainOptions) -> str:
    gpus = torch.cuda.device_count() if options.device != "cpu" and torch.cuda.is_available() else 0
    if options.device == "cuda" and not gpus:
        raise UserError(
            "train.device is cuda, and torch finds no GPU. Use train.device=cpu, or a CUDA build of torch."
        )
    return "cuda" if gpus else "cpu"


def _local_seats(options: TrainOptions) -> list[Seat]:
    size, gpus = options.ranks or 1, torch.cuda.device_count() * (device_type(options) == "cuda")
    if 0 < gpus < size:
        raise UserError(
            f"train.ranks is {size}, and there are {gpus} GPUs. Lower it, or use train.device=cpu."
        )
    return [Seat(None, rank if gpus else None, max(1, CPU_COUNT // size)) for rank in range(size)]


@dataclass(frozen=True)
class Launcher:
    options: TrainOptions = TrainOptions()  # noqa: RUF009
    settings: ClusterConfig = ClusterConfig()  # noqa: RUF009
    cluster: Cluster | None = None
    code: str | None = None  # a folder with the user's layer
    seat: Seat | None = None  # on a cluster, the only one to use while it lasts

    def run(self, job: Job, root: Path, on_event: Emit, graph_bytes: int | None = None) -> None:
        """`on_event` gets what rank 0 emits. A job with `graph_bytes` may be sharded.

        On a cluster a lost gang starts again, so the job must resume by itself.
        """
        sharded = False if graph_bytes is None else self.settings.sharded
        if self.cluster is None:
            seats = _local_seats(self.options)
            if len(seats) == 1:
                return job(Ranks(0, 1, torch.device(device_type(self.options))), on_event)
            try:
                return self._attempt(job, root, seats, bool(sharded), on_event)
            except LostError as error:
                raise RunError(f"{error} Run again to resume.") from None
        failures = 0

        def watch(event: dict[str, Any]) -> None:
            nonlocal failures
            failures *= "saved" not in event
            on_event(event)

        while True:
            if self.seat and self.seat.worker not in self.cluster.lost:
                seats, shards = [self.seat], False
            else:
                seats, shards = choose_seats(self.cluster.workers(), self.options, graph_bytes or 0, sharded)
                log.info(
                    f"Ranks: {len(seats)}, each with {'its part of the' if shards else 'the whole'} graph"
                )
            if shards and (remote := Remote.of(root)):
                evict(remote)
            try:
                return self._attempt(job, root, seats, shards, watch)
            except LostError as error:
                self.cluster.lost |= {error.worker} if error.worker else set()
                if (failures := failures + 1) > _RESTARTS:
                    raise RunError(f"{error} The ranks were lost {failures} times in a row.") from None
                log.warning(f"{error} Starting the ranks again.")
                time.sleep(1)  # for Dask to notice a dead worker

    def _attempt(self, job: Job, root: Path, seats: list[Seat], sharded: bool, on_event: Emit) -> None:
        packed, timeout = pack(job, root), self.settings.timeout.total_seconds()
        with Children(self.cluster and self.cluster.client, timeout) as children:

            def start(number: int, meeting: tuple[str, int] | None) -> None:
                seat = seats[number]
                work = pickle.dumps(Rank(packed, shown(root), number, len(seats), seat.gpu, sharded, meeting))
                threads = {f"{library}_NUM_THREADS": str(seat.threads) for library in ("OMP", "MKL", "NUMBA")}
                children.start(f"Rank {number}", Child(work, threads, timeout), seat.worker)

            start(0, None)
            for kind, value in children.messages():
                if kind == "event":
                    on_event(value)
                for number in range(1, len(seats)) if kind == "meeting" else ():
                    start(number, value)

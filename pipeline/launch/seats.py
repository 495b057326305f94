"""Which workers get a rank, and whether the graph is sharded among them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gnn.options import TrainOptions
from pipeline.errors import UserError
from pipeline.launch.cluster import Worker

_FILL = 0.7  # of a host's memory. Steps, states and the system need the rest.
_SMALL_BYTES = 1 << 26  # a graph that one rank is quickest on
_USUAL_BATCH, _FEWEST_EXAMPLES = 1024, 128  # in a rank's share of a batch


@dataclass(frozen=True)
class Seat:
    worker: str | None  # None on this machine
    gpu: int | None
    threads: int


def _places(workers: Sequence[Worker], options: TrainOptions) -> list[tuple[Worker, int | None]]:
    """A place for each GPU or, with none, for each worker."""
    by_gpu: dict[tuple[str, str], tuple[Worker, int | None]] = {}
    # Workers that see the same GPUs take their first ones first, as Dask-CUDA has them.
    for index in range(max(len(worker.gpus) for worker in workers) * (options.device != "cpu")):
        for worker in (worker for worker in workers if index < len(worker.gpus)):
            by_gpu.setdefault((worker.ip, worker.gpus[index]), (worker, index))
    if options.device == "cuda" and not by_gpu:
        raise UserError("train.device is cuda, and no worker has a GPU and a CUDA build of torch.")
    return [by_gpu[key] for key in sorted(by_gpu)] or [(worker, None) for worker in workers]


def check_room(workers: Sequence[Worker], options: TrainOptions) -> None:
    places = _places(workers, options)
    if (options.ranks or 1) > len(places):
        raise UserError(
            f"train.ranks is {options.ranks}, and the cluster has {len(places)} "
            f"{'workers' if places[0][1] is None else 'GPUs'}. Start more, or lower it."
        )


def _memory_by_host(workers: Sequence[Worker]) -> dict[str, float]:
    granted = Counter[str]()
    for worker in workers:
        granted[worker.ip] += worker.memory
    return {worker.ip: _FILL * min(granted[worker.ip], worker.host_memory) for worker in workers}


def choose_seats(
    workers: Sequence[Worker], options: TrainOptions, graph_bytes: int, sharded: bool | None
) -> tuple[list[Seat], bool]:
    """At most `options.ranks` seats, and whether to shard. `sharded` forces that either way."""
    places, memory = _places(workers, options), _memory_by_host(workers)
    hosts = list(dict.fromkeys(worker.ip for worker, _ in places))
    room = min(memory[ip] for ip in hosts)
    if sharded is None:
        # A rank holds its shard in memory, with a cache. Where even that doesn't fit, the graph is mapped.
        sharded = room < graph_bytes <= room * min(len(hosts), options.ranks or len(hosts)) / 1.3
    useful = 1 if graph_bytes < _SMALL_BYTES else (options.batch_size or _USUAL_BATCH) // _FEWEST_EXAMPLES
    count = options.ranks or max(useful, len(hosts) * sharded, 1)
    ips = [worker.ip for worker, _ in places]
    # Shards go to every host in turn. Otherwise ranks sit on as few hosts as can be.
    chosen = sorted(sorted(range(len(ips)), key=lambda at: sharded * (at - ips.index(ips[at])))[:count])
    threads, ranks = Counter[str](), Counter(ips[at] for at in chosen)
    for worker in workers:
        threads[worker.ip] += worker.threads
    seats = [
        Seat(places[at][0].address, places[at][1], max(1, threads[ips[at]] // ranks[ips[at]]))
        for at in chosen
    ]
    return seats, sharded and len(seats) > 1


def every_seat(workers: Sequence[Worker], options: TrainOptions) -> list[Seat]:
    return choose_seats(
        workers, options.model_copy(update={"ranks": len(_places(workers, options))}), 0, False
    )[0]

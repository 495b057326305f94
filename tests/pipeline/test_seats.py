"""Which workers get ranks, and when a graph is sharded."""

import pytest

from gnn.options import TrainOptions
from pipeline import UserError
from pipeline.launch.cluster import Worker
from pipeline.launch.seats import check_room, choose_seats

GB = 10**9


def hosts(count, each=1, gpus=""):
    """As Dask-CUDA starts them, each worker sees its own GPU first."""
    return [
        Worker(f"{host}:{at}", f"host{host}", 4, 100 * GB // each, 100 * GB, tuple(gpus[at:] + gpus[:at]), {})
        for host in range(count)
        for at in range(each)
    ]


@pytest.mark.parametrize(
    ("gigabytes", "ranks", "sharded"), [(0.001, 1, False), (60, 8, False), (80, 12, True), (2000, 8, False)]
)
def test_the_choice_follows_the_graphs_size(gigabytes, ranks, sharded):
    seats, found = choose_seats(hosts(12), TrainOptions(), int(gigabytes * GB), None)
    assert (len(seats), found) == (ranks, sharded)


@pytest.mark.parametrize("each", [1, 2])
def test_each_gpu_gets_one_rank(each):
    workers = hosts(2, each, "01")
    seats, _ = choose_seats(workers, TrainOptions(), GB, None)
    by_address = {worker.address: worker for worker in workers}
    taken = [(by_address[seat.worker].ip, by_address[seat.worker].gpus[seat.gpu]) for seat in seats]
    assert taken == [("host0", "0"), ("host0", "1"), ("host1", "0"), ("host1", "1")]
    with pytest.raises(UserError, match="has 4 GPUs"):
        check_room(workers, TrainOptions(ranks=5))


def test_shards_spread_over_hosts_and_whole_graphs_pack():
    chosen = [choose_seats(hosts(2, 2), TrainOptions(ranks=2), size * GB, None)[0] for size in (1, 80)]
    assert [[(seat.worker, seat.threads) for seat in seats] for seats in chosen] == [
        [("0:0", 4), ("0:1", 4)],
        [("0:0", 8), ("1:0", 8)],
    ]

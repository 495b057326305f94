"""Training steps on any number of ranks: their time, their traffic, and what each rank holds."""

import json
import statistics
import sys
import time
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import psutil

from gnn.memory import reused_buffers
from gnn.spread import Spread
from pipeline.job import start
from pipeline.models.fitting import Fit
from pipeline.models.specs import describe_model
from pipeline.stages.dataset import prepare

_WARM_UP = 3


def _received():
    return sum(card.bytes_recv for name, card in psutil.net_io_counters(pernic=True).items() if name != "lo")


def _held(trainer):
    """Bytes of the graph: own rows, hot rows, and what every rank has for every node."""
    graph, tables = trainer.loader._sampler.graph, trainer.loader._features.values()
    arrays = [
        *graph.keys.values(),
        *(array for edges in graph.adjacency.values() for array in vars(edges).values()),
    ]
    own = [
        array.local[array.own.start : array.own.stop] if isinstance(array, Spread) else array
        for array in arrays
    ]
    rows = [
        one._resident * one._table.strides[0] + one._places.nbytes if graph.is_spread else one.nbytes
        for one in tables
    ]
    return sum(array.nbytes for array in own if isinstance(array, np.ndarray)) + sum(rows)


@dataclass
class Steps:
    fit: Fit
    count: int

    def __call__(self, ranks, emit):
        marks = []
        with reused_buffers():
            trainer = self.fit.trainer(ranks)
            for batch in islice(trainer.loader.epoch(0), _WARM_UP + self.count):
                trainer.step(batch)
                marks.append((time.perf_counter(), _received()))
        times, received = zip(*marks[_WARM_UP - 1 :], strict=True)
        emit(
            {
                "ms": 1000 * statistics.median(b - a for a, b in pairwise(times)),
                "bytes": sum(ranks.gather(received[-1] - received[0])) / self.count,
                "held": max(ranks.gather(_held(trainer))),
            }
        )


def measure_steps(config, count):
    with start(config) as job:
        store, found = job.partition(), {}
        dataset, view = prepare(job.config, store, job.workers)
        fit = Fit(
            describe_model(job.config, dataset, view), dataset, view, job.config.sampler, job.config.train
        )
        job.launcher.run(Steps(fit, count), job.config.root, found.update, view.nbytes)
    return found | {"graph": view.nbytes, "cut": job.result["graph"]["edge_cut"]}


if __name__ == "__main__":
    from benchmarks.sides import ranks as importable  # since the ranks unpickle its class

    print(json.dumps(importable.measure_steps(json.loads(sys.argv[1]), int(sys.argv[2]))))

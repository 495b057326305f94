"""What the sides share. The peers' environments have neither Graphmill nor its dependencies."""

import json
import statistics
import sys
import time
from functools import lru_cache
from itertools import groupby, pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

LR, DROPOUT, HEADS = 0.003, 0.5, 4
_WARM_UP, _FEWEST, _SECONDS = 2, 4, 5


def median_step(epoch, step):
    """Milliseconds for sampling, loading, forward, backward and the update, over at least five seconds."""
    ends = []
    while True:
        for batch in epoch():
            step(batch)
            ends.append(time.perf_counter())
            if len(ends) > _WARM_UP + _FEWEST and ends[-1] - ends[_WARM_UP] > _SECONDS:
                return {"ms": 1000 * statistics.median(b - a for a, b in pairwise(ends[_WARM_UP:]))}


def timed(work):
    started = time.perf_counter()
    with torch.no_grad():
        work()
    return {"seconds": time.perf_counter() - started}


@lru_cache(maxsize=8)
def load(path):
    """One of the store's arrays, in memory. Peers get its node order too, which is kind to their caches."""
    return torch.from_numpy(np.load(path))


def layer_widths(case, width):
    out = case.hidden if case.level != "node" else case.classes
    return list(pairwise([width, *[case.hidden] * (case.layers - 1), out]))


def gin_mlp(width, hidden, out):
    return nn.Sequential(nn.Linear(width, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, out))


def finish(x):
    return nn.functional.dropout(x.relu(), DROPOUT, torch.is_grad_enabled())


def link_loss(scores, count):
    """The first `count` are links, and the rest are not."""
    return nn.functional.binary_cross_entropy_with_logits(scores, (torch.arange(len(scores)) < count).float())


def stepper(model, loss_of):
    optimizer = torch.optim.Adam(model.parameters(), LR)

    def step(batch):
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()

    return step


def main(open_graph, run):
    """Cases in a row on one graph share its loading."""
    cases, results = [SimpleNamespace(**case) for case in json.loads(Path(sys.argv[1]).read_text())], {}
    for _, group in groupby(cases, lambda case: case.arrays):
        same = list(group)
        graph = open_graph(same[0])
        for case in same:
            torch.manual_seed(0)
            results[case.name] = run(case, graph)
        del graph
    print(json.dumps(results))

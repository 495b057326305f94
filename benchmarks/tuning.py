"""`graphmill tune` for GCN on the citation graphs' public splits, and its result on ten fresh seeds.

python -m benchmarks.tuning
"""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import pipeline
from benchmarks.measure import publish_table
from benchmarks.public import public_config, train

PUBLISHED = {"pubmed": 79.0, "citeseer": 70.3, "cora": 81.5}


def row(name):
    config = public_config(name, {"label": "label", "split": "split"}) | {"model": {"kind": "gcn"}}
    result = pipeline.tune(config, "tune.trials=50")
    settings = result["tune"]["settings"]
    scores = [
        100 * train(config, settings | {"train.seed": seed})["test"]["accuracy"] for seed in range(100, 110)
    ]
    chosen = ", ".join(f"{key.partition('.')[2]} {value}" for key, value in settings.items())
    return [
        name.capitalize(),
        f"{np.mean(scores):.1f} ± {np.std(scores):.1f}",
        PUBLISHED[name],
        result["tune"]["pruned"],
        chosen,
    ]


if __name__ == "__main__":
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        rows = list(pool.map(row, PUBLISHED))[::-1]
    publish_table(
        "tuning", ["GCN after 50 trials", "Test accuracy", "Published", "Trials pruned", "Chosen"], rows
    )

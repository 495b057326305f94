"""Published scores on public graphs, and what the defaults reach.

python -m benchmarks.accuracy [sampled citation graphs links minesweeper defaults]
"""

import logging
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pipeline
from benchmarks.measure import publish_table
from benchmarks.public import PUBLIC, public_config, train
from benchmarks.workloads import DATA

CONF = Path(__file__).parents[1] / "conf"
SEEDS, SEARCH_SEEDS, FOLDS = 10, 2, 10
NODE_TASK = {"level": "node", "label": "label"}
PUBLISHED = {
    "cora": {"gcn": 81.5, "gat": 83.0, "cheb": 81.2},
    "citeseer": {"gcn": 70.3, "gat": 72.5, "cheb": 69.8},
    "pubmed": {"gcn": 79.0, "gat": 79.0, "cheb": 74.4},
}
CITATION_MODELS = {
    "gcn": {},
    "gat": {"model.heads": 8, "model.activation": "elu", "model.attention_dropout": 0.5},
    "cheb": {"model.order": 2},
}
# Each gave a higher validation accuracy on its graph.
CITATION_EXTRAS = {
    ("citeseer", "gat"): {"train.metric": "accuracy"},
    ("pubmed", "gat"): {"model.output_heads": 8},
}
logging.getLogger("graphmill").setLevel(logging.ERROR)


def run_all(jobs):
    """Each (config, settings) on a core of its own."""
    return list(pool.map(train, *zip(*jobs, strict=True)))


def spread(values):
    return f"{100 * np.mean(values):.1f} ± {100 * np.std(values):.1f}"


def scores(results, split, metric):
    return [result[split][metric] for result in results]


def seeded(config, settings, seeds):
    return run_all([(config, settings | {"train.seed": seed}) for seed in range(seeds)])


def example(name, data):
    """A config from conf/, with the benchmarks' folders."""
    config = pipeline.load_config(CONF / f"{name}.yaml").model_dump(mode="json")
    for section in ("nodes", "edges"):
        config["graph"][section][0]["path"] = str(PUBLIC / data / f"{section}.parquet")
    return config | {"workdir": str(DATA / "public" / data)}


def sampled():
    kinds, config = ("gcn", "gat", "gin", "sage"), example("cora", "cora")
    found = [spread(scores(seeded(config, {"model.kind": kind}, 5), "test", "accuracy")) for kind in kinds]
    header = ["conf/cora.yaml with `model.kind`, 5 seeds", *(f"`{kind}`" for kind in kinds)]
    publish_table("sampled", header, [["Accuracy", *found]])


def citation():
    rows = {name: [name.capitalize()] for name in PUBLISHED}
    for name, kind in product(PUBLISHED, CITATION_MODELS):
        config = public_config(name, NODE_TASK | {"split": "split"})
        fixed = {
            "model.kind": kind,
            "model.hidden": 64,
            "train.epochs": 300,
            "train.patience": 50,
            "train.metric": "loss",
        } | CITATION_MODELS[kind]
        fixed |= CITATION_EXTRAS.get((name, kind), {})
        grid = list(product((0.0005, 0.002, 0.008), (0.6, 0.8)))
        options = [
            fixed | {"train.weight_decay": decay, "model.dropout": rate, "model.input_dropout": rate}
            for decay, rate in grid
        ]
        best = np.argmax(
            [
                np.mean(scores(seeded(config, settings, SEARCH_SEEDS), "val", "accuracy"))
                for settings in options
            ]
        )
        found = spread(scores(seeded(config, options[best], SEEDS), "test", "accuracy"))
        rows[name] += [found, PUBLISHED[name][kind]]
    header = ["Graph", "GCN", "Published", "GAT", "Published", "ChebNet", "Published"]
    publish_table("citation", header, rows.values())


def with_columns(source, name, columns):
    """A copy of a public table with more columns."""
    path = DATA / "public" / f"{name}.parquet"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(pq.read_table(source).to_pydict() | columns), path)
    return str(path)


def graphs():
    rows = []
    for name, published, epochs in (("mutag", 89.4, 100), ("proteins", 76.2, 40)):
        labels = pq.read_table(PUBLIC / name / "graphs.parquet")["label"].to_numpy()
        stratified = np.lexsort((np.random.default_rng(0).random(len(labels)), labels)).argsort() % FOLDS
        columns = {}
        for fold in range(FOLDS):
            columns[f"paper{fold}"] = np.where(stratified == fold, "val", "train")
            columns[f"apart{fold}"] = np.select(
                [stratified == fold, stratified == (fold + 1) % FOLDS], ["test", "val"], "train"
            )
        config = public_config(name, {"level": "graph", "label": "label"}, nodes={"graph": "graph"})
        config["graph"]["graphs"] = {
            "path": with_columns(PUBLIC / name / "graphs.parquet", name, columns),
            "id": "graph",
        }
        config["model"] = {
            "kind": "gin",
            "layers": 4,
            "hidden": 32,
            "dropout": 0,
            "jumping": True,
            "normalize": "batch",
        }
        config["train"] = {"epochs": epochs, "patience": epochs}
        paper, apart = (
            run_all([(config, {"task.split": f"{way}{fold}"}) for fold in range(FOLDS)])
            for way in ("paper", "apart")
        )
        # The paper reports the one epoch that is best on average over the held-out folds.
        curves = np.array([[epoch["val_accuracy"] for epoch in result["epochs"]] for result in paper])
        theirs = spread(curves[:, curves.mean(axis=0).argmax()])
        rows.append([name.upper(), theirs, published, spread(scores(apart, "test", "accuracy"))])
    header = ["Graph", "The paper's protocol", "Published", "With a separate validation fold"]
    publish_table("graphs", header, rows)


def links():
    results = run_all(
        [(example("cora_links", "cora"), {"task.split_seed": seed, "train.seed": seed}) for seed in range(6)]
    )
    auc, mrr, hits = (spread(scores(results, "test", metric)) for metric in ("roc_auc", "mrr", "hits_at_10"))
    header = ["conf/cora_links.yaml, 6 splits", "AUC", "Published (GAE)", "MRR", "Hits at 10"]
    publish_table("links", header, [["Cora", auc, 91.0, mrr, hits]])


def minesweeper():
    folder, config = PUBLIC / "minesweeper", public_config("minesweeper", NODE_TASK)
    config["graph"]["nodes"]["path"] = with_columns(
        folder / "nodes.parquet", "minesweeper", pq.read_table(folder / "splits.parquet").to_pydict()
    )
    config["model"] = {"layers": 6, "hidden": 32, "dropout": 0.1, "residual": True, "normalize": "layer"}
    config |= {"sampler": {"kind": "full"}, "train": {"epochs": 400, "patience": 80}}
    rows = []
    for kind, splits, published in (("sage", 10, 93.5), ("gcn", 4, 89.8), ("gat", 2, 92.0)):
        results = run_all(
            [(config, {"model.kind": kind, "task.split": f"split_{split}"}) for split in range(splits)]
        )
        rows.append([kind.upper(), splits, spread(scores(results, "test", "roc_auc")), published])
    header = ["Minesweeper, 6 layers of 32 with residuals and layer norm", "Splits", "AUC", "Published"]
    publish_table("minesweeper", header, rows)


def constant(config, metric):
    """What predicting the training mean scores."""
    opened = pipeline.open_graph(config)
    known, test = (opened.examples(split).labels for split in ("train", "test"))
    return {
        "mae": np.abs(test - known.mean()).mean(),
        "rmse": np.sqrt(np.mean((test - known.mean()) ** 2)),
    }.get(metric)


def defaults():
    ratings = public_config("bitcoin_otc", {"level": "edge", "label": 2})
    ratings["graph"] = {"edges": {"path": str(PUBLIC / "bitcoin_otc"), "src": 0, "dst": 1}}
    cases = [
        (public_config("chameleon", NODE_TASK), ("mae", "rmse")),
        (public_config("blogcatalog", NODE_TASK | {"label": "labels"}, features=()), ("micro_f1",)),
        (public_config("lastfm_asia", NODE_TASK, features=()), ("accuracy",)),
        (ratings, ("mae", "rmse")),
    ]
    rows = []
    for config, metrics in cases:
        results = run_all([(config, {}), (config, {"model.kind": "mlp"})])
        for metric in metrics:
            figures = [
                *scores(results, "test", metric),
                constant(config, metric) if len(metrics) > 1 else None,
            ]
            cells = ("" if value is None else f"{value:,.{0 if value > 99 else 3}f}" for value in figures)
            rows.append([config["name"], f"`{metric}`", *cells])
    cora = public_config("cora", NODE_TASK | {"split": "split"})
    found = (
        scores(seeded(cora, settings, SEEDS), "test", "accuracy") for settings in ({}, {"model.kind": "mlp"})
    )
    rows.append(["cora", "`accuracy`", *(f"{np.mean(one):.3f} ± {np.std(one):.3f}" for one in found), ""])
    publish_table("defaults", ["Graph", "Test metric", "Defaults", "`mlp`", "The training mean"], rows)


if __name__ == "__main__":
    sections = {
        section.__name__: section for section in (sampled, citation, graphs, links, minesweeper, defaults)
    }
    os.environ.update(
        dict.fromkeys(
            ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"
        )
    )
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in sys.argv[1:] or sections:
            sections[name]()

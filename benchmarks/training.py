"""A training step and whole-graph scoring on Large, beside DGL's DataLoader and `dgl.nn`.

python -m benchmarks.training [sage gcn gin gat scoring]
"""

import json
import shutil
import statistics
import sys
import time
from itertools import islice, pairwise

import torch
from torch import nn

import pipeline
from benchmarks.measure import print_header, print_row, run_python
from benchmarks.workloads import CLASSES, LARGE
from gnn.distributed import Ranks
from gnn.memory import reused_buffers
from gnn.model import Model
from pipeline.models.fitting import Fit
from pipeline.models.saved import SavedModel, save_model
from pipeline.models.scoring import score_nodes
from pipeline.models.specs import describe_model

HIDDEN, HEADS, FANOUTS, BATCH, LR = 256, 4, [10, 10, 10], 1024, 0.003
WARM_UP = 3
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def config(kind):
    model = {"kind": kind, "layers": 3, "hidden": HIDDEN, "dropout": 0.5}
    train = {"batch_size": BATCH, "lr": LR, "weight_decay": 0, "precision": "fp32", "device": "cpu"}
    return pipeline.load_config(LARGE.write().config(model=model, sampler={"fanouts": FANOUTS}, train=train))


def median_step(batches, step, count):
    """Milliseconds for sampling, loading, forward, backward and the update."""
    ends = []
    for batch in islice(batches, WARM_UP + count + 1):
        step(batch)
        ends.append(time.perf_counter())
    return {"ms": 1000 * statistics.median(b - a for a, b in pairwise(ends[WARM_UP:]))}


def ours(kind):
    job = config("sage" if kind == "scoring" else kind)
    opened = pipeline.open_graph(job)
    card = describe_model(job, opened.dataset, opened.view)
    if kind == "scoring":
        folder = job.root / "untrained"
        folder.mkdir(exist_ok=True)
        save_model(folder, card, Model(card.spec).state_dict())
        shutil.rmtree(job.root / "scores", ignore_errors=True)
        started = time.perf_counter()
        score_nodes(SavedModel(folder, card), opened.view, False, job.train)
        return {"seconds": time.perf_counter() - started}
    trainer = Fit(card, opened.dataset, opened.view, job.sampler, job.train, None, None, None).trainer(
        Ranks()
    )
    with reused_buffers():
        return median_step(trainer.loader.epoch(0), trainer.step, 20)


class Peer(nn.Module):
    def __init__(self, kind, dgl):
        super().__init__()

        def layer(width, out):
            if kind == "sage":
                return dgl.nn.SAGEConv(width, out, "mean")
            if kind == "gcn":
                return dgl.nn.GraphConv(width, out, allow_zero_in_degree=True)
            if kind == "gin":
                mlp = nn.Sequential(
                    nn.Linear(width, HIDDEN), nn.LayerNorm(HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, out)
                )
                return dgl.nn.GINConv(mlp, "sum", learn_eps=True)
            heads = HEADS if out == HIDDEN else 1
            return dgl.nn.GATConv(width, out // heads, heads, allow_zero_in_degree=True)

        self.layers = nn.ModuleList(
            layer(*widths) for widths in pairwise([LARGE.width, HIDDEN, HIDDEN, CLASSES])
        )
        self.dropout = nn.Dropout(0.5)

    def forward(self, blocks, x):
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(block, x).flatten(1)
            x = x if layer is self.layers[-1] else self.dropout(x.relu())
        return x


def theirs(kind):
    """DGL gets our store's node order, which is kinder to its caches than the tables' own."""
    from gnn.dgl_import import dgl

    graph = pipeline.open_graph(config("sage")).to_dgl()
    model = Peer("sage" if kind == "scoring" else kind, dgl)
    if kind == "scoring":
        started = time.perf_counter()
        with torch.no_grad():
            model.eval()([graph] * 3, graph.ndata["feat"])
        return {"seconds": time.perf_counter() - started}
    sampler = dgl.dataloading.NeighborSampler(
        FANOUTS, prefetch_node_feats=["feat"], prefetch_labels=["label"]
    )
    loader = dgl.dataloading.DataLoader(
        graph, graph.ndata["train_mask"].nonzero()[:, 0], sampler, batch_size=BATCH, shuffle=True
    )
    optimizer = torch.optim.Adam(model.parameters(), LR)

    def step(batch):
        blocks = batch[2]
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            model(blocks, blocks[0].srcdata["feat"]), blocks[-1].dstdata["label"]
        ).backward()
        optimizer.step()

    return median_step(loader, step, 5 if kind == "gat" else 12)


def main(kinds):
    def measure(side, kind, environment=()):
        return run_python("-m", "benchmarks.training", "--side", side, kind, environment=environment)

    pipeline.open_graph(config("sage"))
    print_header("Step, median ms", "Graphmill", "DGL", "Ratio", "DGL, glibc keeping freed memory", "Ratio")
    for kind in (kind for kind in kinds if kind != "scoring"):
        sides = ("ours", kind), ("theirs", kind), ("theirs", kind, KEEP_FREED_MEMORY)
        mine, plain, tuned = (measure(*side).output["ms"] for side in sides)
        print_row(
            kind,
            f"{mine:.0f}",
            f"{plain:.0f}",
            f"{plain / mine:.1f}x",
            f"{tuned:.0f}",
            f"{tuned / mine:.1f}x",
        )
    if "scoring" in kinds:
        print_header("Scoring every node with SAGE", "Seconds", "Peak resident GB")
        for name, side in (
            ("Graphmill, layer by layer through files", "ours"),
            ("DGL, the whole graph at once", "theirs"),
        ):
            measured = measure(side, "scoring")
            print_row(name, f"{measured.output['seconds']:.1f}", f"{measured.gigabytes:.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--side"]:
        print(json.dumps({"ours": ours, "theirs": theirs}[sys.argv[2]](sys.argv[3])))
    else:
        main(sys.argv[1:] or ["sage", "gcn", "gin", "gat", "scoring"])

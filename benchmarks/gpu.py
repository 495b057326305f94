"""Checks and times the GPU path. It needs only gnn/, torch, Triton, Numba and pydantic.

PyG joins in if it is installed.

python -m benchmarks.gpu [check train score pyg streamed link accuracy profile]
"""

import sys
import time
from importlib.util import find_spec
from itertools import islice, pairwise

import numpy as np
import torch
from torch import nn

from gnn.distributed import Ranks
from gnn.encoder import OUTPUT
from gnn.examples import Batches, Examples
from gnn.graph import Adjacency, Graph
from gnn.hashing import mix
from gnn.infer import judge, whole_tables
from gnn.layerwise import infer_layerwise
from gnn.loader import Loader
from gnn.model import Model, ModelSpec
from gnn.options import ModelOptions, SamplerOptions, TrainOptions
from gnn.placement import device_budget, place
from gnn.schema import Relation, Slot
from gnn.tasks.objectives import Classification, Ranking, evaluate
from gnn.train import Data, Trainer

GPU, CPU = torch.device("cuda"), torch.device("cpu")
EDGE = Relation("node", "edge", "node")
KINDS, FANOUTS, CLASSES, COMMUNITY = ("sage", "gcn", "gin", "gat"), (10, 10, 10), 47, 2000


def generate(nodes=2_400_000, edges=57_500_000, width=100):
    """Large as workloads.py draws it, and in a store's order, but made on the GPU."""
    torch.manual_seed(0)
    with GPU:
        communities = nodes // COMMUNITY
        home, other = torch.randint(communities, (2, edges))
        away = torch.where(torch.rand(edges) < 0.8, home, other)
        src, dst = (
            side * COMMUNITY + (torch.rand(edges) ** 1.6 * (COMMUNITY - 1e-2)).long() for side in (home, away)
        )
        hubs = (torch.rand(edges) ** 2 * (communities - 1e-2)).long() * COMMUNITY
        dst, keys = torch.where(torch.rand(edges) < 0.01, hubs, dst), mix(torch.arange(1, nodes + 1))
        by_key = keys.argsort()
        pairs = (torch.cat([dst, src]) * nodes + by_key.argsort()[torch.cat([src, dst])]).unique()
        indptr = torch.searchsorted(pairs, torch.arange(nodes + 1) * nodes)
        indices = by_key[pairs % nodes].int()
        usual = torch.randint(CLASSES, (communities,)).repeat_interleave(COMMUNITY)
        labels = torch.where(torch.rand(nodes) < 0.8, usual, torch.randint(CLASSES, (nodes,)))
        x = 0.15 * torch.randn(CLASSES, width)[labels] + torch.randn(nodes, width)
        turn = torch.rand(nodes)
    indptr, indices, keys, x, labels, turn = (
        part.cpu().numpy() for part in (indptr, indices, keys, x, labels, turn)
    )
    degrees = np.diff(indptr).astype(np.float32)
    graph = Graph({"node": keys}, {"node": x}, {EDGE: Adjacency(indptr, indices, None, degrees, degrees)})
    splits = (
        np.flatnonzero((low <= turn) & (turn < high)) for low, high in pairwise([0, 0.0817, 0.0977, 0.3])
    )
    return graph, [Examples(rows.astype(np.int32)[:, None], keys[rows], labels[rows]) for rows in splits]


def trainer_for(workload, kind, precision="fp32", device=GPU, budget=None, seed=0, links=None):
    graph, (train, val, _) = workload
    task = {"level": "node", "target": "node", "objective": Classification(counts=(1,) * CLASSES)}
    if links:
        task = {"level": "link", "target": EDGE, "objective": Ranking(), "symmetric": True}
        train = links
        val = links.sample(9)
    model = Model(
        ModelSpec(options=ModelOptions(kind=kind, layers=3, hidden=256), graph=graph.schema, **task), seed
    )
    options = TrainOptions(
        batch_size=512 if links else 1024, lr=0.003, weight_decay=0, precision=precision, seed=seed
    )
    sampler = SamplerOptions(fanouts=FANOUTS, negatives_per_link=1)
    return Trainer(
        model, Data(graph, train, val, graph, graph), sampler, options, Ranks(device=device), budget
    )


def seconds(work, repeats=3):
    """The median, after a first run that compiles."""
    times = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


def run_steps(trainer, count=None, epoch=0):
    for batch in islice(trainer.loader.epoch(epoch), count):
        trainer.step(batch)


class Arrays(dict):
    finished = 0

    def settle(self, step, written):
        """There is one rank."""

    def create(self, slot, shape):
        self[slot] = np.empty(shape, np.float32)

    def write(self, slot, start, rows):
        torch.from_numpy(self[slot][start : start + len(rows)]).copy_(torch.from_numpy(rows))

    read, release = dict.__getitem__, dict.__delitem__


def all_scores(model, placed):
    slot, tables = Slot("node", OUTPUT), Arrays()
    budget = device_budget(GPU) if placed.device == GPU else 1 << 33
    infer_layerwise(model, placed, tables, {slot}, Ranks(device=placed.device), budget)
    return torch.from_numpy(tables[slot])


def say(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def check(_):
    say("Relative error against the CPU", "Gradient of a replayed step", "Scores")
    workload = generate(40_000, 400_000)
    for kind in KINDS:
        found = []
        for device in (CPU, GPU):
            trainer = trainer_for(workload, kind, device=device)
            trainer._optimizer.lr = 0
            for epoch in range(3):
                run_steps(trainer, epoch=epoch)
            gradient = trainer._optimizer.gradient.cpu()
            found.append((gradient, all_scores(trainer.model, place(workload[0], device))))
        errors = [((gpu - cpu).norm() / cpu.norm()).item() for cpu, gpu in zip(*found, strict=True)]
        say(kind, *errors)
        assert max(errors) < 2e-3


def train(workload):
    say("Seconds", "Epoch, fp32", "Validation", "Epoch, bf16", "Validation")
    for kind in KINDS:
        trainers = (trainer_for(workload, kind, precision) for precision in ("fp32", "bf16"))
        say(
            kind,
            *(
                seconds(work)
                for trainer in trainers
                for work in (lambda one=trainer: run_steps(one), trainer.validate)
            ),
        )


def score(workload):
    say("Scoring all nodes in fp32, seconds", "Graph on the GPU", "With its upload")
    graph = workload[0]
    placed = place(graph, GPU)
    for kind in KINDS:
        model = trainer_for(workload, kind).model
        say(
            kind,
            *(
                seconds(
                    lambda one=model, fresh=fresh: all_scores(one, place(graph, GPU) if fresh else placed)
                )
                for fresh in (0, 1)
            ),
        )


def pyg_step(kind, bf16):
    from torch_geometric import nn as layers

    def layer(width, out):
        if kind == "gin":
            return layers.GINConv(
                nn.Sequential(nn.Linear(width, 256), nn.LayerNorm(256), nn.ReLU(), nn.Linear(256, out)),
                train_eps=True,
            )
        if kind == "gat":
            return layers.GATConv(width, out // 4, 4) if out == 256 else layers.GATConv(width, out)
        # GCNConv cannot run on a block. This has its cost, less the normalisation.
        return layers.SAGEConv(width, out, root_weight=kind == "sage")

    model = nn.ModuleList(layer(*widths) for widths in pairwise([100, 256, 256, CLASSES])).to(GPU)
    optimizer = torch.optim.Adam(model.parameters(), 0.003, fused=True)

    def step(features, inputs, blocks, labels):
        optimizer.zero_grad()
        x = features[inputs]
        with torch.autocast("cuda", torch.bfloat16, bf16):
            for conv, (edges, rows) in zip(model, blocks, strict=True):
                x = conv((x, x[:rows]), edges)
                x = x if conv is model[-1] else nn.functional.dropout(x.relu(), 0.5)
        nn.functional.cross_entropy(x.float(), labels).backward()
        optimizer.step()

    return step


def pyg(workload):
    """PyG gets batches that are already sampled and on the GPU. Graphmill's time includes sampling them."""
    if not find_spec("torch_geometric"):
        return
    say("Step, ms", "Graphmill, fp32", "PyG", "Ratio", "Graphmill, bf16", "PyG", "Ratio")
    graph, (examples, *_) = workload
    model = trainer_for(workload, "sage").model
    batches = []
    features = torch.from_numpy(graph.features["node"]).to(GPU)
    loader = Loader(model, place(graph, CPU), Batches(examples, 1024, 0), {EDGE: FANOUTS}, Ranks())
    loader._fused = ()
    for batch in islice(loader.epoch(0), 24):
        edges = [hop.blocks[EDGE].edges for hop in batch.hops]
        blocks = [(torch.stack([one.indices, one.destinations]).long().to(GPU), one.num_dst) for one in edges]
        batches.append(
            (torch.from_numpy(batch.hops[0].sources["node"]).to(GPU), blocks, batch.labels.to(GPU))
        )
    for kind in KINDS:
        cells = []
        for precision in ("fp32", "bf16"):
            trainer, step = trainer_for(workload, kind, precision), pyg_step(kind, precision == "bf16")
            ours = seconds(lambda one=trainer: run_steps(one)) / len(trainer.loader)
            theirs = seconds(lambda one=step: [one(features, *batch) for batch in batches]) / len(batches)
            cells += [1000 * ours, 1000 * theirs, f"{theirs / ours:.1f}x"]
        say(kind, *cells)


def streamed(workload):
    say("SAGE in bf16, sampled on the host", "Step, ms")
    size = workload[0].features["node"].nbytes
    for name, budget in (("All features on the GPU", size), ("A third of them", size // 3)):
        trainer = trainer_for(workload, "sage", "bf16", budget=budget)
        say(name, 1000 / 30 * seconds(lambda one=trainer: run_steps(one, 30)))


def link(workload):
    edges = workload[0].adjacency[EDGE]
    ids = np.sort(np.random.default_rng(0).integers(len(edges.indices), size=512 * 100))
    pairs = np.stack([edges.indices[ids], np.searchsorted(edges.indptr, ids, "right") - 1], axis=1).astype(
        np.int32
    )
    trainer = trainer_for(workload, "sage", "bf16", links=Examples(pairs, mix(ids)))
    say("Step of 512 links with SAGE in bf16, ms", 10 * seconds(lambda: run_steps(trainer)))


def accuracy(workload):
    say("Test accuracy after 3 epochs, 3 seeds", "fp32", "bf16")
    placed, test = place(workload[0], GPU), Batches(workload[1][2], 1 << 18, 0)

    def tested(kind, precision, seed):
        trainer = trainer_for(workload, kind, precision, seed=seed)
        for epoch in range(3):
            run_steps(trainer, epoch=epoch)
        states = {Slot("node", OUTPUT): all_scores(trainer.model, placed)}
        outputs, labels, _ = judge(trainer.model, whole_tables(states), test)
        return 100 * evaluate(trainer.model.spec.objective, outputs, labels)["accuracy"]

    for kind in KINDS:
        say(
            kind,
            *(
                f"{np.mean([tested(kind, precision, seed) for seed in range(3)]):.2f}"
                for precision in ("fp32", "bf16")
            ),
        )


def profile(workload):
    for kind in ("sage", "gat"):
        trainer = trainer_for(workload, kind, "bf16")
        run_steps(trainer)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            run_steps(trainer, 20)
            torch.cuda.synchronize()
        for event in sorted(profiler.key_averages(), key=lambda event: -event.device_time_total)[:22]:
            say(kind, event.key[:110], event.count / 20, f"{event.device_time_total / 20:.0f} µs")


if __name__ == "__main__":
    sections = {one.__name__: one for one in (check, train, score, pyg, streamed, link, accuracy, profile)}
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    large = generate()
    for wanted in sys.argv[1:] or list(sections)[:-1]:
        sections[wanted](large)
        print()

"""The GPU path gives the CPU's results. With no GPU it runs on CPU tensors, in Triton's interpreter."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from gnn import kernels
from gnn.distributed import Ranks
from gnn.examples import Examples
from gnn.kernels import device as triton_kernels
from gnn.loader import Batch
from gnn.model import Model
from gnn.options import SamplerOptions, TrainOptions
from gnn.placement import HotRows, place
from gnn.sampling.hidden import hide_links
from gnn.sampling.padded import PaddedSampler
from gnn.sampling.sampler import Sampler
from gnn.tasks.objectives import Classification, Ranking
from gnn.train import Data, Trainer
from tests.gnn.test_layers import LAYERS, assert_close, name
from tests.graphs import CPU, EDGE, awkward, keys_for, layer_by_layer, make_model, two_types

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda") if HAS_GPU else CPU
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
AMPLE = 1 << 30
# The interpreter is slow.
CHECKED = (
    LAYERS
    if HAS_GPU
    else [
        {"kind": "gcn"},
        {"kind": "gat", "heads": 2},
        {"kind": "sage", "aggregator": "max"},
        {"kind": "mpnn"},
    ]
)


@contextmanager
def on_device():
    with pytest.MonkeyPatch.context() as patch:
        if not HAS_GPU:
            patch.setattr(kernels, "on_host", lambda x: False)
        yield


def trainer_for(graph, options, device, budget=None, level="node", target="node", precision="fp32", **more):
    spec = make_model(
        graph, target if level == "node" else EDGE, level=level, **options, dropout=0.3, **more
    ).spec
    objective = Ranking() if level == "link" else Classification(counts=(1, 1, 1), weights=(1, 2, 3))
    nodes = np.arange(graph.num_nodes(target), dtype=np.int32)[:, None]
    if level != "node":
        edges = graph.adjacency[EDGE]
        nodes = np.stack([edges.indices, np.repeat(nodes[:, 0], np.diff(edges.indptr))], axis=1)[:40]
    examples = Examples(nodes, keys_for(len(nodes)), np.arange(len(nodes)) % 3)
    sampler = SamplerOptions(fanouts=(2,) * spec.options.hops or None, negatives_per_link=2)
    settings = TrainOptions(batch_size=4, lr=1e-3, precision=precision)
    model = Model(spec.model_copy(update={"objective": objective}))
    return Trainer(
        model,
        Data(graph, examples, examples.sample(3), graph, graph),
        sampler,
        settings,
        Ranks(device=device),
        budget,
    )


def steps(trainer, count):
    """Each step's loss, the last gradient, and the embeddings."""
    losses = [trainer.step(batch).item() for batch in islice(trainer.loader.epoch(0), count)]
    found = {name: value.grad.cpu() for name, value in trainer.model.named_parameters()}
    found |= {name: table.rows.cpu() for name, table in trainer.model.encoder.complete.embeddings.items()}
    return found | {"losses": torch.tensor(losses)}


def check_training(graph, options, budget=AMPLE, **more):
    count = 5 if HAS_GPU else 1  # the third step and those after it are replayed
    on_cpu = trainer_for(graph, options, CPU, **more)
    expected, metrics = steps(on_cpu, count), on_cpu.validate()
    with on_device():
        trainer = trainer_for(graph, options, DEVICE, budget, **more)
        assert_close(steps(trainer, count), expected)
        if HAS_GPU:
            assert trainer.validate()["loss"] == pytest.approx(metrics["loss"], rel=1e-3)
    return trainer


@pytest.mark.parametrize("fanout", [1, 3, 40])
@pytest.mark.parametrize("purpose", range(3))
def test_the_device_sampler_draws_what_the_hosts_does(fanout, purpose):
    graph = two_types()
    follows = next(relation for relation in graph.adjacency if relation.name == "follows")
    ends = (
        graph.adjacency[follows].indices[:6],
        np.repeat(np.arange(14), np.diff(graph.adjacency[follows].indptr))[:6],
    )
    hidden = hide_links(graph, follows, *ends) if purpose else {}
    host = Sampler(graph)
    plan = [dict.fromkeys(graph.adjacency, fanout)] * 3
    seeds = np.array([3, 1, 8], np.int32)
    padded = PaddedSampler(place(graph, DEVICE, AMPLE).resident, DEVICE).sample(
        {"user": torch.tensor(seeds).to(DEVICE)},
        plan,
        torch.tensor([host.salts(purpose, depth) for depth in range(3)]).to(DEVICE),
        (),
        {
            relation: replace(one, edge_ids=torch.tensor(one.edge_ids).to(DEVICE))
            for relation, one in hidden.items()
        },
    )
    for hop, expected in zip(padded, host.sample({"user": seeds}, plan, purpose, (), hidden), strict=True):
        for relation, wanted in expected.blocks.items():
            block, count = hop.blocks[relation], len(wanted.edges)
            assert block.edges.indptr[-1] == count
            assert block.drawn.edge_ids[:count].tolist() == wanted.drawn.edge_ids.tolist()
            assert (
                hop.sources[relation.src][block.edges.indices[:count]].tolist()
                == wanted.drawn.neighbours.tolist()
            )
            destinations = hop.destinations[relation.dst][block.edges.destinations[:count]]
            assert destinations.tolist() == wanted.destination_ids[wanted.edges.destinations.numpy()].tolist()


@pytest.mark.parametrize("options", CHECKED, ids=name)
def test_training_and_scoring(options):
    graph = awkward(edge_width=2).graph
    graph = graph.with_master() if "master" in str(options) else graph
    check_training(graph, options)
    model = make_model(graph, **options)
    expected = layer_by_layer(model, graph)
    for budgets in ((AMPLE, AMPLE), (200, 1000)):
        with on_device():
            assert_close(layer_by_layer(model, graph, None, DEVICE, budgets, 1), expected)


@pytest.mark.parametrize("level", ["edge", "link"])
def test_edges_and_hidden_links(level):
    trainer = check_training(awkward().graph, {"kind": "gcn"}, level=level)
    assert not isinstance(next(trainer.loader.epoch(0)), Batch)


def test_types_and_embeddings():
    check_training(two_types(), {"kind": "sage"}, target="user", schema={"learned": {"item": 9}})


@pytest.mark.parametrize("budget", [200, 500], ids=["some features", "no edges"])
def test_a_graph_that_does_not_fit(budget):
    graph = awkward().graph
    assert isinstance(*place(graph, DEVICE, budget).features.values(), HotRows) == (budget == 200)
    assert isinstance(next(check_training(graph, {"kind": "gcn"}, budget).loader.epoch(0)), Batch)


@pytest.mark.parametrize(
    "options", [options for options in LAYERS if options.get("aggregator") != "lstm"], ids=name
)
def test_nothing_is_left_on_the_host(options, monkeypatch):
    """Mixing a CPU tensor with one on the meta device fails, and so does reading a value."""
    monkeypatch.setattr(triton_kernels, "launch", lambda *_, **__: None)
    graph, device = awkward(edge_width=2).graph.with_master(), torch.device("meta")
    model = make_model(graph, **options, dropout=0.5, input_dropout=0.2).to(device).train()
    hops = Sampler(graph, device, nested=True).sample(
        {"node": np.arange(6)}, model.encoder.plan({EDGE: [3] * 8})
    )
    outputs = model(hops, hops[0].read(place(graph, CPU).features), [torch.arange(6, device=device)])
    outputs.sum().backward()
    assert (outputs.device, outputs.shape) == (device, (6, 3))


@pytest.mark.parametrize("options", LAYERS, ids=name)
def test_bf16_is_close_to_fp32(options):
    graph = (
        awkward(edge_width=2).graph.with_master() if "master" in str(options) else awkward(edge_width=2).graph
    )
    exact, rough = (
        steps(trainer_for(graph, options, DEVICE, precision=precision), 4) for precision in ("fp32", "bf16")
    )
    assert not torch.equal(rough["losses"], exact["losses"])
    torch.testing.assert_close(rough["losses"], exact["losses"], rtol=0.05, atol=0)


@needs_gpu
@pytest.mark.parametrize("kind", ["sage", "gcn", "gin", "gat"])
@pytest.mark.parametrize(("budget", "level"), [(AMPLE, "node"), (AMPLE, "link"), (200, "node")])
def test_no_step_waits_for_the_gpu(kind, budget, level):
    trainer = trainer_for(awkward().graph, {"kind": kind}, DEVICE, budget, level)
    before = steps(trainer, 4)["losses"]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [trainer.step(batch).clone() for batch in islice(trainer.loader.epoch(0), 4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum(losses).item() < before.sum()

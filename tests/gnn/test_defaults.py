"""The options that a config leaves open."""

import pytest
import torch

from gnn import defaults
from gnn.defaults import Sizes, repays_bf16, settle
from gnn.model import ModelSpec, Recall
from gnn.options import ModelOptions, SamplerOptions, TrainOptions
from gnn.schema import Relation, Schema
from gnn.tasks.objectives import Classification, Ranking

EDGE = Relation("node", "edge", "node")


def spec_at(level, classes=2, hidden=128, **more):
    return ModelSpec(
        options=ModelOptions(kind="sage", hidden=hidden),
        graph=Schema({"node": 4}, (EDGE,), (0,)),
        level=level,
        target=EDGE if level in ("edge", "link") else "node",
        objective=Ranking() if level == "link" else Classification(counts=(50,) * classes),
        **more,
    )


def settled(spec, *sizes):
    return settle(TrainOptions(), spec, SamplerOptions(), Sizes(*sizes))


@pytest.mark.parametrize("level", ["edge", "link"])
@pytest.mark.parametrize("count", [32_000, 320_000])
def test_tenfold_pairs_take_no_more_steps_while_a_batch_reaches_the_whole_graph(level, count):
    assert count / settled(spec_at(level), count, 999, count // 8).batch_size == 16


def test_batches_stay_small_where_examples_share_no_work():
    recall = Recall.of(SamplerOptions(), {EDGE: (10, 10)})
    cases = (spec_at("link"), 10**7), (spec_at("link", recall=recall), 10**4), (spec_at("node"), 10**4)
    assert {settled(spec, 10**6, 999, nodes).batch_size for spec, nodes in cases} == {1024}


@pytest.mark.parametrize(
    ("classes", "rows", "metric"), [(2, 20, "loss"), (2, 500, "roc_auc"), (3, 20, "accuracy")]
)
def test_a_few_rows_are_not_trusted_with_auc(classes, rows, metric):
    assert settled(spec_at("node", classes), 1000, rows, 2000).metric == metric


@pytest.mark.parametrize(("hidden", "size", "wanted"), [(256, 1024, True), (128, 32, False)])
def test_the_cpu_takes_16_bits_only_for_large_steps(hidden, size, wanted, monkeypatch):
    monkeypatch.setattr(defaults, "has_bf16", lambda device: True)
    arguments = spec_at("node", hidden=hidden), 40, {EDGE: (10, 10, 10)}, size
    assert repays_bf16(*arguments, torch.device("cpu")) == wanted
    assert repays_bf16(*arguments, torch.device("cuda"))

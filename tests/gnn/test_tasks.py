import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from gnn.model import Model, ModelSpec
from gnn.options import ModelOptions
from gnn.tasks import metrics
from gnn.tasks.objectives import Classification, Ranking, Regression
from gnn.top_links import top_links
from tests.graphs import EDGE, awkward

seeds = st.integers(0, 10_000)


@given(seeds)
def test_class_metrics(seed):
    truth, predicted = np.random.default_rng(seed).integers(5, size=(2, 12))
    assert metrics.class_metrics(truth, predicted, 7) == pytest.approx(
        {"accuracy": oracle.accuracy_score(truth, predicted)}
        | {f"{how}_f1": oracle.f1_score(truth, predicted, average=how) for how in ("macro", "micro")}
    )


@given(seeds)
def test_label_set_metrics(seed):
    truth, predicted = np.random.default_rng(seed).random((2, 40, 4)) < 0.4
    assert metrics.label_set_metrics(truth, predicted) == pytest.approx(
        {"accuracy": oracle.accuracy_score(truth, predicted)}
        | {f"{how}_f1": oracle.f1_score(truth, predicted, average=how) for how in ("macro", "micro")}
    )


@given(seeds)
def test_ranking_metrics_with_ties(seed):
    rng = np.random.default_rng(seed)
    truth, scores = np.arange(30) < rng.integers(1, 29), rng.integers(6, size=30).astype(float)
    assert metrics.ranking_metrics(truth, scores) == pytest.approx(
        {
            "roc_auc": oracle.roc_auc_score(truth, scores),
            "average_precision": oracle.average_precision_score(truth, scores),
        }
    )


@given(seeds)
def test_value_metrics(seed):
    truth, predicted = np.random.default_rng(seed).normal(size=(2, 20))
    expected = {
        "rmse": oracle.root_mean_squared_error,
        "mae": oracle.mean_absolute_error,
        "r2": oracle.r2_score,
    }
    assert metrics.value_metrics(truth, predicted) == pytest.approx(
        {name: f(truth, predicted) for name, f in expected.items()}
    )


def test_one_score_for_every_pair_is_chance():
    found = Ranking().metrics(torch.zeros(50, 101), np.ones((50, 100), bool))
    chance = {
        "roc_auc": 0.5,
        "average_precision": 0.5,
        "mrr": np.mean(1 / np.arange(1, 102)),
        "hits_at_10": 10 / 101,
    }
    assert found == pytest.approx(chance)


def test_ranks():
    negatives = np.tile(np.arange(20.0), (3, 1))
    found = metrics.rank_metrics(np.array([99, 17.5, -1]), negatives, np.ones((3, 20), bool))
    assert found == pytest.approx({"mrr": (1 + 1 / 3 + 1 / 21) / 3, "hits_at_10": 2 / 3})


@pytest.mark.parametrize(
    ("counts", "metric"),
    [
        ((50, 40), "roc_auc"),
        ((990, 10), "average_precision"),
        ((30, 20, 10), "accuracy"),
        ((500, 20, 10), "macro_f1"),
    ],
)
def test_skewed_classes_get_a_fitting_metric(counts, metric):
    assert Classification(counts=counts).default_metric == metric


def test_a_skewed_target_is_tamed_and_given_back_in_its_own_units():
    values = np.random.default_rng(0).lognormal(5, 3, 1000)
    objective = Regression.fit(values, "auto")
    outputs = (torch.tensor(values / objective.knee).asinh()[:, None] - objective.mean) / objective.deviation
    assert outputs.abs().max() < np.abs(values - values.mean()).max() / values.std() / 2
    assert objective.loss(outputs.float(), torch.tensor(values)) < 1e-6
    np.testing.assert_allclose(objective.decode(outputs)[0], values, rtol=1e-6)
    assert np.isfinite(objective.decode(torch.tensor([[1e9]]))[0]).all()
    assert Regression.fit(np.arange(100.0), "auto").knee is None


@pytest.mark.parametrize("scorer", ["dot", "bilinear", "mlp"])
def test_top_links_equal_a_full_sort(scorer, monkeypatch):
    monkeypatch.setattr("gnn.top_links._TILE_VALUES", 100)
    edges = awkward()
    options = ModelOptions(kind="sage", hidden=6, scorer=scorer)
    model = Model(
        ModelSpec(options=options, graph=edges.graph.schema, level="link", target=EDGE, objective=Ranking())
    )
    states = torch.randn(24, 6, generator=torch.Generator().manual_seed(0))
    scores = model.readout([states[:, None], states[None].expand(24, -1, -1)], None).detach().numpy()
    scores[edges.src, edges.dst] = scores[range(24), range(24)] = -np.inf
    targets, best = top_links(model, edges.graph, EDGE, np.arange(24), states, states, 22)
    np.testing.assert_allclose(best, -np.sort(-scores)[:, :22], atol=1e-5)
    assert ((targets < 0) == np.isinf(best)).all()
    np.testing.assert_allclose(
        np.take_along_axis(scores, targets, 1)[targets >= 0], best[targets >= 0], atol=1e-5
    )

"""What the report shows of a model's errors and embeddings, as a few kilobytes of plain data."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn.distributed import Ranks
from gnn.examples import Batches, Examples
from gnn.infer import Judged
from gnn.loader import Batch, Loader
from gnn.model import Model
from gnn.placement import place
from gnn.sampling.sampler import CPU
from gnn.schema import GRAPH, Slot
from gnn.tasks.objectives import Objective, Regression, evaluate
from pipeline.config.job import Config
from pipeline.features.labels import Labels
from pipeline.features.matrices import View
from pipeline.models.saved import model_graph
from pipeline.reporting.charts import COLOURS
from pipeline.store.graph_store import Store

_POINTS, _CLASSES, _WORST = 1000, 12, 10
_DEGREES = np.array([0, 1, 2, 3, 5, 10, 30, 100, 1000])


def _confusion(labels: Labels, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    shown = np.sort(np.argsort(-np.bincount(truth, minlength=len(labels.names)), kind="stable")[:_CLASSES])
    places, names = np.full(len(labels.names), len(shown)), [labels.names[code] for code in shown]
    places[shown], size = np.arange(len(shown)), len(shown) + (len(shown) < len(labels.names))
    counts = np.bincount(places[truth] * size + places[predicted], minlength=size * size).reshape(size, size)
    return {"names": [*names, "(the others)"][:size], "counts": counts.tolist()}


def _precision_recall(is_positive: np.ndarray, scores: np.ndarray) -> list[list[float]]:
    _, level = np.unique(-scores, return_inverse=True)
    found, rows = np.cumsum(np.bincount(level, is_positive)), np.cumsum(np.bincount(level))
    steps = np.unique(np.searchsorted(found, np.linspace(0, found[-1], 101)[1:]))
    return np.stack([found / found[-1], found / rows], axis=1)[steps].tolist() if found[-1] else []


def _errors(
    objective: Objective, labels: Labels | None, outputs: Tensor, truth: np.ndarray
) -> dict[str, Any]:
    scores, predicted = outputs.numpy(), objective.decode(outputs)[0]
    if isinstance(objective, Regression):
        return {
            "residuals": np.stack([predicted, truth - predicted], axis=1)[
                :: len(truth) // _POINTS + 1
            ].tolist()
        }
    if objective.kind == "multilabel":
        return {"precision_recall": _precision_recall(truth.ravel(), scores.ravel())}
    if labels is None:  # each link against its first negative
        pairs = scores[truth[:, 0], :2]
        return (
            {"precision_recall": _precision_recall(np.tile([True, False], len(pairs)), pairs.ravel())}
            if len(pairs)
            else {}
        )
    found: dict[str, Any] = {"confusion": _confusion(labels, truth, predicted)}
    if objective.kind == "classification" and objective.width == 2:
        margins = scores[:, objective.positive] - scores[:, 1 - objective.positive]
        found["precision_recall"] = _precision_recall(truth == objective.positive, margins)
    return found


def _by_degree(
    model: Model, store: Store, nodes: np.ndarray, outputs: Tensor, labels: Tensor, metric: str
) -> list[Any]:
    """By the first end's stored edges or, for a whole graph, by its nodes."""
    name, degrees = model.spec.ends[0], np.zeros(len(nodes), np.int64)
    for relation in store.relations:
        if relation.dst == name and relation.src != GRAPH:
            degrees += store.array(relation, "indptr")[nodes + 1] - store.array(relation, "indptr")[nodes]
    groups, found = np.searchsorted(_DEGREES, degrees, side="right"), []
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        if (value := evaluate(model.spec.objective, outputs[rows], labels[rows]).get(metric)) is not None:
            found.append([int(degrees[rows].min()), int(degrees[rows].max()), len(rows), value])
    return found


def _worst(
    model: Model, labels: Labels | None, store: Store, nodes: np.ndarray, outputs: Tensor, truth: Tensor
) -> list[Any]:
    objective, sample = model.spec.objective, slice(0, 100_000)
    losses = torch.vmap(lambda row, label: objective.loss(row[None], label[None]))(
        outputs[sample], truth[sample]
    )
    rows = losses.argsort(descending=True)[:_WORST].numpy()
    ids = [store.ids(name, end).to_pylist() for name, end in zip(model.spec.ends, nodes[rows].T, strict=True)]
    predicted = objective.decode(outputs[rows])[0]
    if labels is None:
        return [[*pair, "linked", value] for *pair, value in zip(*ids, predicted.tolist(), strict=True)]
    values = (labels.decode(codes).to_pylist() for codes in (truth[rows].numpy(), predicted))
    return list(map(list, zip(*ids, *values, strict=True)))


def _embeddings(config: Config, model: Model, view: View, examples: Examples) -> tuple[np.ndarray, Tensor]:
    """From neighbours sampled as in training, so the cost is that of a step. And the examples' labels."""
    spec = model.spec
    fanouts = config.sampler.fanouts_for(spec.options, spec.level, spec.graph.links)
    labelled = (
        examples
        if examples.labels is not None
        else replace(examples, labels=np.zeros(len(examples), np.int64))
    )
    batches, rows, labels = Batches(labelled.sample(_POINTS), 256, 0), [], []
    for batch in Loader(
        model, place(model_graph(spec, view), CPU), batches, fanouts, Ranks(), config.sampler.kind
    ).epoch(0):
        assert isinstance(batch, Batch)
        states = model.encoder(batch.hops, batch.features)
        rows.append(
            torch.cat(
                [
                    states[Slot(name, model.embedding)][end]
                    for name, end in zip(spec.ends, batch.rows, strict=True)
                ],
                1,
            )
        )
        labels.append(batch.labels)
    return torch.cat(rows).numpy(), torch.cat(labels)


def _map(rows: np.ndarray, truth: np.ndarray, labels: Labels | None) -> dict[str, list[Any]]:
    """The first two principal components, by class or by quarter of the value."""
    centred = np.pad(rows - rows.mean(axis=0), ((0, 0), (0, 1))).astype(np.float64)
    points = (centred @ np.linalg.eigh(centred.T @ centred)[1][:, [-1, -2]]).round(4)
    if labels is None:
        return {"links": points.tolist()}
    if labels.objective == "regression":
        cuts = np.quantile(truth, [0.25, 0.5, 0.75, 1])
        codes, names = np.searchsorted(cuts[:3], truth), [f"up to {cut:.4g}" for cut in cuts]
    else:
        codes, names = truth.argmax(axis=1) if truth.ndim == 2 else truth, list(labels.names)
    common = np.sort(np.argsort(-np.bincount(codes), kind="stable")[: len(COLOURS) - 1])
    groups = {names[code]: points[codes == code].tolist() for code in common}
    return groups | {"(the others)": points[~np.isin(codes, common)].tolist()}


@torch.no_grad()
def diagnose(
    config: Config,
    model: Model,
    labels: Labels | None,
    view: View,
    examples: Examples,
    judged: Judged,
    has_graph: bool,
) -> dict[str, Any]:
    """Unless this process `has_graph`, the map is of the outputs."""
    (outputs, truth, rows), objective = judged, model.spec.objective
    nodes, metric = examples.nodes[rows], config.train.metric or objective.default_metric
    if has_graph:
        states, classes = _embeddings(config, model, view, examples)
    else:
        states, classes = outputs[:_POINTS].numpy(), truth[:_POINTS]
    return _errors(objective, labels, outputs, truth.numpy()) | {
        "metric": metric,
        "by_degree": _by_degree(model, view.store, nodes[:, 0], outputs, truth, metric),
        "worst": _worst(model, labels, view.store, nodes, outputs, truth),
        "map": _map(states, classes.numpy(), labels),
    }

"""From a config and its dataset to the description of a model."""

from dataclasses import replace

import numpy as np

from gnn.graph import Graph
from gnn.model import ModelSpec, Recall
from gnn.options import ROUTES, ModelOptions
from gnn.schema import Relation, Schema
from gnn.spectrum import largest_eigenvalue
from gnn.tasks.objectives import Classification, Multilabel, Objective, Ranking, Regression
from pipeline.config.job import Config
from pipeline.config.rules import unfit_metric
from pipeline.config.task import TaskConfig
from pipeline.errors import UserError, suggest
from pipeline.features.dataset import Dataset, Encoding
from pipeline.features.labels import Labels
from pipeline.features.matrices import View
from pipeline.models.request import describe_tables
from pipeline.models.saved import Card, describe_edges


def _named_weights(given: dict, labels: Labels) -> np.ndarray:
    weights = np.ones(len(labels.names))
    for name, weight in given.items():
        text = str(name).lower() if isinstance(name, bool) else str(name)
        if text not in labels.names:
            raise UserError(
                f"task.class_weights names {name!r}, which is no class. {suggest(text, labels.names)}"
            )
        weights[labels.names.index(text)] = weight
    return weights


def _objective(task: TaskConfig, labels: Labels | None, training: np.ndarray | None) -> Objective:
    if labels is None or training is None:
        return Ranking()
    if labels.objective == "regression":
        if task.class_weights:
            raise UserError(
                f"The label {task.label!r} is read as a number, so it has no classes to weigh. "
                "Set task.objective."
            )
        return Regression.fit(training, task.transform)
    many = labels.objective == "multilabel"
    counts = training.sum(axis=0) if many else np.bincount(training, minlength=len(labels.names))
    weights = None
    if isinstance(task.class_weights, dict):
        weights = _named_weights(task.class_weights, labels)
    elif task.class_weights:
        weights = np.maximum(len(training) - counts * many, 1) / np.maximum(counts, 1)
    if many:
        return Multilabel(
            width=len(counts),
            weights=None if weights is None else tuple(weights),
            never_empty=bool(training.any(axis=1).all()),
        )
    # A mean weight of 1 leaves the learning rate's meaning as it was.
    scaled = None if weights is None else tuple(weights * counts.sum() / (weights * counts).sum())
    # Among names, the rarer class is the one being looked for. Among numbers and flags it is the larger.
    positive = int(counts[1] <= counts[0]) if labels.type == "large_string" else 1
    return Classification(counts=tuple(counts.tolist()), weights=scaled, positive=positive)


def model_options(config: Config, dataset: Dataset, view: View) -> ModelOptions:
    """With the choices that the config leaves open made for this data."""
    options, schema = config.model, view.outline().graph().schema
    if options.kind == "graphnet" and options.routes is None:
        # A master node only where batches hold whole graphs anyway.
        routes = tuple(route for route in ROUTES if config.has_whole_graphs or "master" not in route)
        return options.model_copy(update={"routes": routes})
    [width, *other_types] = schema.widths.values()
    is_plain = config.task.level == "node" and not other_types
    is_short_of_labels = is_plain and 4 * dataset.artifact.facts["splits"]["train"] <= width
    return options.settled(config.task.level, is_short_of_labels)


def _schema(config: Config, options: ModelOptions, graph: Graph, encoding: Encoding) -> Schema:
    """With what the model adds to the features of types that have none."""
    schema = graph.schema
    bare = [name for name in schema.node_types if name not in encoding.by_owner and options.kind != "mlp"]
    learned = options.embeddings
    if learned is None:
        # A labelled node's own vector would only memorise its label, and small graphs share no nodes.
        is_useful = len(schema.node_types) > 1 and config.task.level != "graph"
        learned = tuple(name for name in bare if is_useful and name != config.target)
    counts = {name: graph.num_nodes(name) for name in learned}
    return replace(
        schema, counted=tuple(bare) if schema.timed or config.task.level == "link" else (), learned=counts
    )


def describe_model(config: Config, dataset: Dataset, view: View) -> Card:
    encoding, options, target = dataset.encoding, model_options(config, dataset, view), config.target
    if problem := unfit_metric(config.train.metric, encoding.labels.objective if encoding.labels else "link"):
        raise UserError(f"{problem}.")
    graph = view.outline().graph(options.has_master)
    if options.kind == "cheb" and options.laplacian == "combinatorial" and options.lambda_max is None:
        [relation] = graph.schema.links
        options = options.model_copy(
            update={"lambda_max": largest_eigenvalue(view.graph().adjacency[relation])}
        )
    fanouts = config.sampler.fanouts_for(options, config.task.level, graph.schema.links)
    spec = ModelSpec(
        options=options,
        graph=_schema(config, options, graph, encoding),
        level=config.task.level,
        target=target,
        objective=_objective(config.task, encoding.labels, dataset.array("train", "labels")),
        symmetric=isinstance(target, Relation) and view.store.relations[target]["undirected"],
        recall=Recall.of(config.sampler, fanouts) if config.is_timed else None,
    )
    return Card(
        spec=spec,
        encoding=encoding,
        feature_dtype=config.graph.feature_dtype,
        edges=describe_edges(view.store),
        tables=describe_tables(config),
    )

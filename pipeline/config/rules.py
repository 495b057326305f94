"""Combinations of settings that mean nothing, or that would leak the answer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gnn.schema import Relation
from pipeline.config.tables import EdgeTable
from pipeline.errors import suggest

if TYPE_CHECKING:
    from pipeline.config.job import Config

METRICS = {
    "binary": ("accuracy", "macro_f1", "micro_f1", "roc_auc", "average_precision"),
    "multiclass": ("accuracy", "macro_f1", "micro_f1"),
    "multilabel": ("accuracy", "macro_f1", "micro_f1", "roc_auc", "average_precision"),
    "regression": ("rmse", "mae", "r2"),
    "link": ("roc_auc", "average_precision", "mrr", "hits_at_10"),
}


def unfit_metric(metric: str | None, objective: str | None, section: str = "train") -> str | None:
    allowed = METRICS[objective] if objective else (*METRICS["binary"], *METRICS["regression"])
    if metric in (None, "loss", *allowed):
        return None
    return f"{section}.metric is {metric}, and this task has only loss, {', '.join(allowed)}"


def _time_conflicts(config: "Config") -> Iterator[str]:
    graph, task, model, sampler = config.graph, config.task, config.model, config.sampler
    where = "Name the `time` column of the task's own table, or give task.labels"
    if not config.is_dated and (task.split_by == "time" or not isinstance(task.split, tuple | str | int)):
        yield f"a split by time needs examples that have times. {where}"
    if not config.is_timed and (sampler.kind == "recent" or sampler.window):
        yield f"the `recent` sampler and sampler.window need times on both edges and examples. {where}"
    if config.splits_by_time and task.folds:
        yield "folds would train on the future. To cut them by id all the same, set task.split_by: id"
    if any(table.time is not None and (table.type != config.target or task.labels) for table in graph.nodes):
        yield "a node table's `time` is the time of its labels, so only the table that has them takes it"
    if config.predict.as_of and all(table.time is None for table in graph.edges):
        yield "predict.as_of needs an edge table with a `time`"
    if config.predict.as_of and task.level == "edge" and not config.is_timed:
        yield "at edge level, predict.as_of needs time-safe sampling"
    if (
        config.is_timed
        and model.kind == "cheb"
        and model.laplacian == "combinatorial"
        and not model.lambda_max
    ):
        yield "the largest eigenvalue would be that of the future graph. Give model.lambda_max"


def _type_conflicts(config: "Config") -> Iterator[str]:
    graph, model, fanouts = config.graph, config.model, config.sampler.fanouts
    names = [name for relation in graph.relations for name in relation.names]
    for name in fanouts if isinstance(fanouts, dict) else ():
        if name not in names:
            yield f"sampler.fanouts names {name!r}, which is no relation. {suggest(name, names[::2])}"
    for name in model.embeddings or ():
        if name not in graph.node_types:
            yield f"model.embeddings names {name!r}, which is no node type. {suggest(name, graph.node_types)}"
    if model.kind in ("poly", "cheb", "graphnet") and (len(graph.relations) > 1 or len(graph.node_types) > 1):
        yield f"{model.kind} is defined for one node type and one relation"


def conflicts(config: "Config") -> Iterator[str]:
    graph = config.graph
    task = config.task
    model = config.model
    sampler = config.sampler
    predict = config.predict
    table = graph.tables.get(config.target)
    yield from _time_conflicts(config)
    yield from _type_conflicts(config)
    for url in (location for location in (config.workdir, predict.output) if "://" in location):
        if url.startswith(("http", "file")) or "@" in url or "?" in url:
            yield "workdir and predict.output are folders, or URLs such as s3://bucket/x with no credentials"
    inputs = [feature.name for feature in (table.features if table and not task.labels else ())] + (
        [table.weight] if isinstance(table, EdgeTable) else []
    )
    for answer in (task.label, task.split_column):
        if answer is not None and any(
            name is not None and str(name).casefold() == str(answer).casefold() for name in inputs
        ):
            yield f"{answer!r} is the task's label or split, so it cannot be a feature or weight too"
    for edges in graph.edges:
        if edges.repeats not in (None, "keep") and config.has_own_values(edges):
            yield "edges with their own label, split, time or features cannot be merged; remove `repeats`"
    for fanouts in sampler.given_fanouts:
        if model.hops and len(fanouts) != model.hops:
            yield (
                f"sampler.fanouts has {len(fanouts)} entries, and this model takes {model.hops} hops: "
                "give one each"
            )
        if model.kind == "graphnet" and len(set(fanouts)) > 1:
            yield "graphnet's edges keep their states from hop to hop, so all its fanouts must be equal"
    if sampler.kind == "weighted" and all(
        edges.weight is None and edges.repeats != "sum" for edges in graph.edges
    ):
        yield "sampler.kind is weighted, and no edge table has a `weight`"
    if model.has_master and not config.has_whole_graphs:
        yield "a master node reads its whole graph, so it needs graph.nodes.graph or sampler.kind: full"
    if model.pooling and task.level != "graph" and model.kind != "graphnet":
        yield "model.pooling applies at graph level, and to graphnet"
    negatives = sampler.negatives, sampler.negatives_per_link
    usual = type(sampler)()
    if task.level != "link" and (
        model.scorer or predict.top_k or negatives != (usual.negatives, usual.negatives_per_link)
    ):
        yield "model.scorer, the sampler's negatives and predict.top_k apply to link tasks only"
    if predict.pairs and not isinstance(config.target, Relation):
        yield "predict.pairs applies to link and edge tasks"
    if predict.ids and (isinstance(config.target, Relation) or predict.ids.features):
        yield "predict.ids applies to node and graph tasks, and takes no features"
    if predict.pairs and (predict.top_k or predict.pairs.features):
        yield "predict.pairs takes neither features nor predict.top_k"
    for section, metric in (("train", config.train.metric), ("retrain", config.retrain.metric)):
        if problem := unfit_metric(metric, "link" if task.level == "link" else task.objective, section):
            yield problem

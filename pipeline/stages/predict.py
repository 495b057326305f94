"""The predict stage: which rows are scored, by which model, and where they go."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.infer import whole_tables
from gnn.schema import Relation
from pipeline.config.job import Config
from pipeline.errors import UserError
from pipeline.features.subgraph import bare_graph, snapshot
from pipeline.job import Job
from pipeline.models import predictions
from pipeline.models.predictor import Predictor
from pipeline.models.publishing import check_replaceable, publish_table, write_parts
from pipeline.models.saved import SavedModel
from pipeline.models.scoring import are_few, score_examples, score_nodes
from pipeline.reporting.distributions import Sample
from pipeline.store.artifact import fingerprint
from pipeline.store.graph_store import Store
from pipeline.store.remote import is_url
from pipeline.tables.files import find_files
from pipeline.tables.times import iso

DEFAULT_TOP_K = 10


def outputs_of(config: Config) -> dict[str, str]:
    """A link task's embeddings are by node and its predictions by pair, so they can't share a table."""
    settings, output = config.predict, config.predict.output
    if not is_url(output):
        is_remote = is_url(config.workdir) and not Path(output).expanduser().is_absolute()
        output = (
            f"{config.workdir.rstrip('/')}/{output}"
            if is_remote
            else str((config.root / Path(output).expanduser()).resolve())
        )
    if config.task.level != "link" or not settings.embeddings:
        return {"predictions": output.rstrip("/")}
    if settings.pairs or settings.top_k:
        return {"predictions": output.rstrip("/"), "embeddings": f"{output.rstrip('/')}_embeddings"}
    return {"embeddings": output.rstrip("/")}


def check_outputs(config: Config, store: Store) -> None:
    """Refuse before training what would otherwise fail after it."""
    outputs = outputs_of(config)
    for location in outputs.values():
        check_replaceable(location)
    if asked := config.predict.pairs or config.predict.ids:
        find_files(asked.path)
    elif config.task.level == "link" and "predictions" in outputs and isinstance(config.target, Relation):
        predictions.check_top_links(store, config.target, config.model.scorer)


def check_task(config: Config, saved: SavedModel) -> None:
    spec = saved.card.spec
    if (spec.level, spec.target) != (config.task.level, config.target):
        raise UserError(
            f"The model is for a {spec.level} task on {spec.target!r}, "
            f"and the config's is a {config.task.level} task on {config.target!r}."
        )


def predict(job: Job, store: Store, saved: SavedModel) -> dict[str, Any]:
    """With the result's `model`, whose files are `saved`. Returns the first table's marker."""
    with job.stage("predict"):
        markers = _predict(job, store, saved)
    first = next(iter(markers.values()))
    job.result |= {"predictions": first["folder"]} | {
        what: marker["folder"] for what, marker in markers.items()
    }
    return first


def _predict(job: Job, store: Store, saved: SavedModel) -> dict[str, dict[str, Any]]:
    config, version = job.config, job.result["model"]
    spec, settings = saved.card.spec, config.predict
    check_task(config, saved)
    check_outputs(config, store)
    as_of = settings.moment
    view = saved.view(store, job.workers, as_of)
    # Examples that are dated themselves are seen at their own times, unless `as_of` is earlier.
    by_example = bool(spec.recall) and (
        spec.level == "edge" or (spec.level == "node" and "time" in store.rows(spec.target).schema.names)
    )
    moment = None if not spec.recall else view.latest if as_of is None else as_of
    about = {"model": f"models:/{version['name']}/{version['version']}", "data": store.artifact.facts["data"]}
    if (seen := as_of if moment is None else moment) is not None:
        about["as_of"] = iso(seen)

    @cache
    def predictor(is_near: bool = False) -> Predictor:
        arguments = saved, view, settings.embeddings, job.launcher
        if by_example or is_near:
            model, source = score_examples(*arguments)
        else:
            model, states = score_nodes(*arguments, moment)
            source = whole_tables(states)
        return Predictor(
            model, saved.card.encoding.labels, source, settings.embeddings and spec.level != "link", moment
        )

    def tables(what: str, scratch: Path) -> Iterator[pa.Table]:
        if what == "embeddings":
            return predictions.embedding_tables(predictor(), store)
        if not isinstance(spec.target, Relation):
            nodes = (
                predictions.listed_nodes(store, spec.target, settings.ids, scratch) if settings.ids else None
            )
            is_near = nodes is not None and (bool(spec.recall) or are_few(spec, store, len(np.unique(nodes))))
            return predictions.node_tables(predictor(is_near), store, spec.target, nodes)
        if settings.pairs:
            return predictions.pair_tables(predictor(), view, spec.target, settings.pairs, scratch)
        if spec.level == "edge":
            return predictions.edge_tables(predictor(), view, spec.target)
        linked = bare_graph(store, None if as_of is None else snapshot(store, as_of))
        return predictions.top_link_tables(
            predictor(), store, linked, spec.target, settings.top_k or DEFAULT_TOP_K
        )

    asked, markers = settings.pairs or settings.ids, {}
    files = asked and [file.version for file in find_files(asked.path)]
    for what, location in outputs_of(config).items():

        def fill(fresh: Path, what: str = what) -> dict[str, Any]:
            sample = Sample()
            write_parts(
                map(sample.add, tables(what, fresh / "scratch")),
                about | predictions.class_order(saved),
                fresh,
            )
            return about | {"distribution": sample.distribution}

        name = fingerprint(
            what, saved.name, view.features.name, settings.model_dump(mode="json"), files, about
        )
        markers[what] = publish_table(location, name, fill, config.root)
    return markers

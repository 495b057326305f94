"""One prediction's explanation, under the user's ids and column names."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gnn.occlusion import Edge, Occlusion
from gnn.schema import GRAPH, Relation
from pipeline.errors import UserError
from pipeline.job import Job
from pipeline.models.predictor import example_inputs, find_all
from pipeline.models.saved import SavedModel, make_importable, model_graph
from pipeline.reporting.neighbourhood import draw_explanation
from pipeline.stages.predict import check_task
from pipeline.stages.registered import registered_model
from pipeline.store.artifact import fingerprint
from pipeline.store.files import commit
from pipeline.store.graph_store import Store
from pipeline.store.remote import shown


def _edge(store: Store, edge: Edge, effect: float) -> dict[str, Any]:
    relation = edge.relation
    src, dst = (
        store.ids(name, np.array([node]))[0].as_py()
        for name, node in ((relation.src, edge.src), (relation.dst, edge.dst))
    )
    types = {"src_type": relation.src, "relation": relation.name, "dst_type": relation.dst}
    return {"src": src, "dst": dst, **types, "hop": edge.depth, "effect": effect}


def _columns(saved: SavedModel, occlusion: Occlusion) -> Iterator[dict[str, Any]]:
    for owner, encoders in saved.card.encoding.by_owner.items():
        ends = np.cumsum([0, *(encoder.width for encoder in encoders)]).tolist()
        for number, encoder in enumerate(encoders):
            for own in (True, False):
                columns = slice(ends[number], ends[number + 1])
                if isinstance(owner, Relation):
                    effect = occlusion.edge_columns([owner, owner.reversed()], columns, own)
                    table = owner.name
                elif owner == GRAPH:
                    effect, table = occlusion.graph_columns(columns) if own else None, "graph"
                else:
                    effect, table = occlusion.node_columns(owner, columns, own), owner
                if effect is not None:
                    yield {
                        "column": encoder.name,
                        "table": table,
                        "of": "itself" if own else "others",
                        "effect": effect,
                    }


def explain(job: Job, ids: Sequence[object], model: str | None, top: int) -> None:
    make_importable(job.launcher.code)
    saved = registered_model(job, model)
    store, spec = job.partition(saved.kinds), saved.card.spec
    check_task(job.config, saved)
    if len(ids) != len(spec.ends):
        raise UserError(
            f"This {spec.level} task's examples are named by {('one id', 'two ids')[len(spec.ends) - 1]}."
        )
    with job.stage("explain"):
        as_of = job.config.predict.moment
        view = saved.view(store, job.workers, as_of)
        nodes = [
            find_all(store, name, pa.array([str(one)], pa.large_string()), "The command")
            for name, one in zip(spec.ends, ids, strict=True)
        ]
        moment = view.latest if as_of is None or not spec.recall else as_of
        inputs, times = example_inputs(spec, view, nodes, moment)
        occlusion = Occlusion(saved.load(), model_graph(spec, view), nodes, inputs, times)
        (predicted, chances), labels = spec.objective.decode(occlusion.outputs), saved.card.encoding.labels
        # What speaks for a class comes first. For a number, the direction is no merit.
        order = (
            (lambda effect: -abs(effect)) if spec.objective.kind == "regression" else (lambda effect: -effect)
        )
        edges = sorted(occlusion.edges(), key=lambda pair: order(pair[1]))[:top]
        found = {
            "ids": [store.ids(name, one)[0].as_py() for name, one in zip(spec.ends, nodes, strict=True)],
            "types": list(spec.ends),
            "prediction": (labels.decode(predicted) if labels else pa.array(predicted))[0].as_py(),
            "probability": None if chances is None else float(chances.max()),
            "sampled": occlusion.is_sampled,
            "edges": [_edge(store, *pair) for pair in edges],
            "columns": sorted(_columns(saved, occlusion), key=lambda row: -abs(row["effect"]))[:top],
        }
        picture = job.config.root / "explanations" / f"{fingerprint(job.config.name, found['ids'])}.svg"
        commit(picture, draw_explanation(found).encode())
    job.result["explanation"] = found | {"picture": shown(picture.resolve())}

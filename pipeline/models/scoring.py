"""A model's states on a graph: for every node, as the scores artifact, or around given examples."""

import logging
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gnn.arrays import shared
from gnn.distributed import Ranks
from gnn.hop import States
from gnn.infer import Neighbourhoods, Source, whole_tables
from gnn.layerwise import infer_layerwise
from gnn.memory import reused_buffers
from gnn.model import Model, ModelSpec
from gnn.placement import device_budget, place
from gnn.schema import GRAPH
from pipeline import progress
from pipeline.features.matrices import View
from pipeline.launch.ranks import Emit, Launcher, device_type
from pipeline.machine import spare_memory
from pipeline.models.saved import SavedModel, make_importable, model_graph, rank_view, shardable_bytes
from pipeline.models.states import FileTables, LastingTables, file_name
from pipeline.store.arrays import map_array
from pipeline.store.artifact import fingerprint, publish
from pipeline.store.graph_store import Store
from pipeline.store.mirror import share
from pipeline.store.remote import Remote

log = logging.getLogger("graphmill")
_MAX_EDGES = 1 << 22  # in the neighbourhoods that are scored at once


@dataclass(frozen=True)
class _Score:
    saved: SavedModel
    view: View
    embeddings: bool
    folder: Path
    code: str | None
    moment: int | None
    lasts: bool

    def __call__(self, ranks: Ranks, emit: Emit) -> None:
        make_importable(self.code)
        model = self.saved.load()
        placed = place(model_graph(model.spec, rank_view(self.view, ranks)), ranks.device)
        budget = device_budget(ranks.device) if ranks.device.type == "cuda" else spare_memory() // ranks.size
        tables = (LastingTables if self.lasts else FileTables)(self.folder, ranks)
        if tables.finished:
            emit({"resumed": tables.finished})
        with reused_buffers():
            infer_layerwise(
                model,
                placed,
                tables,
                model.outputs(self.embeddings),
                ranks,
                budget,
                self.moment,
                lambda *done: emit({"progress": done}),
                is_private=not self.lasts,
            )
        if Remote.of(self.folder) and self.lasts:
            ranks.wait()
            shutil.rmtree(self.folder, ignore_errors=True)


def score_nodes(
    saved: SavedModel, view: View, embeddings: bool, launcher: Launcher, moment: int | None = None
) -> tuple[Model, States]:
    """The model, and the states that its readout needs."""
    make_importable(launcher.code)
    model, root, lasts = saved.load(), view.store.workdir, launcher.cluster is not None
    slots = model.outputs(embeddings)
    name = fingerprint(saved.name, view.features.content, sorted(slots), moment)

    def build(folder: Path) -> dict[str, Any]:
        states = root / "states" / name if lasts else folder / "scratch"
        with progress.bar("Scoring") as update:

            def on_event(event: dict[str, Any]) -> None:
                if "resumed" in event:
                    log.info(f"Scoring resumes after step {event['resumed']}")
                else:
                    update(*event["progress"])

            job = _Score(saved, view, embeddings, states, launcher.code, moment, lasts)
            launcher.run(job, root, on_event, shardable_bytes(model.spec, view))
        tables = (LastingTables if lasts else FileTables)(states, Ranks())
        for slot in slots:
            tables.read(slot)
            share(tables.path(slot), folder / file_name(slot))
        if isinstance(tables, LastingTables):
            tables.clear()
        return {"store": view.store.artifact.name}

    scores = publish(root / "scores" / name, build)
    return model, {slot: shared(map_array(scores.path / file_name(slot))) for slot in slots}


def score_examples(
    saved: SavedModel, view: View, embeddings: bool, launcher: Launcher
) -> tuple[Model, Source]:
    """For a few examples, and for those that each have a time of their own, and so share no states."""
    make_importable(launcher.code)
    model = saved.load()
    options = launcher.options.model_copy(update={"device": "auto"}) if launcher.cluster else launcher.options
    placed = place(
        model_graph(model.spec, view), torch.device(device_type(options) if model.spec.recall else "cpu")
    )
    return model, partial(Neighbourhoods(saved.load(), placed).states, embeddings=embeddings)


def exact_source(saved: SavedModel, view: View, embeddings: bool, launcher: Launcher) -> tuple[Model, Source]:
    """For a task's examples, as `predict` scores them."""
    if saved.card.spec.recall:
        return score_examples(saved, view, False, launcher)
    model, states = score_nodes(saved, view, embeddings, launcher)
    return model, whole_tables(states)


def are_few(spec: ModelSpec, store: Store, seeds: int) -> bool:
    """Whether so many nodes' neighbourhoods are small enough to score at once."""
    nodes, edges = (
        sum(facts["count"] for facts in group.values()) for group in (store.nodes, store.relations)
    )
    if GRAPH in store.nodes:
        reach = edges / max(store.nodes[GRAPH]["count"], 1)
    else:  # a neighbour has about twice the mean degree
        reach = edges if spec.options.has_master else (2 * edges / nodes) ** spec.options.hops
    return min(seeds * reach, edges) <= _MAX_EDGES

"""The scores artifact: a model's output for every node of a graph."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnn.arrays import shared
from gnn.distributed import Ranks
from gnn.hop import States
from gnn.infer import Neighbourhoods, Source
from gnn.layerwise import infer_layerwise
from gnn.memory import reused_buffers
from gnn.model import Model
from gnn.options import TrainOptions
from gnn.placement import device_budget, place
from gnn.schema import Slot
from pipeline import progress
from pipeline.features.matrices import View
from pipeline.launch.ranks import Emit, device_type, run_on_ranks
from pipeline.models.saved import SavedModel, make_importable, model_graph
from pipeline.store.arrays import create_array, map_array, write_rows
from pipeline.store.artifact import fingerprint, publish
from pipeline.workers import spare_memory


@dataclass(frozen=True)
class FileTables:
    """States as files, so that memory holds only what the system finds worth caching."""

    folder: Path

    def _path(self, slot: Slot) -> Path:
        return self.folder / f"{fingerprint(slot)}.npy"

    def create(self, slot: Slot, shape: tuple[int, int]) -> None:
        create_array(self._path(slot), shape, np.float32)

    def write(self, slot: Slot, start: int, rows: np.ndarray) -> None:
        write_rows(self._path(slot), start, rows)

    def read(self, slot: Slot) -> np.ndarray:
        return map_array(self._path(slot))

    def release(self, slot: Slot) -> None:
        self._path(slot).unlink()


@dataclass(frozen=True)
class _Score:
    saved: SavedModel
    view: View
    embeddings: bool
    folder: Path
    code: str | None
    moment: int | None

    def __call__(self, ranks: Ranks, emit: Emit) -> None:
        make_importable(self.code)
        model = self.saved.load()
        placed, keep = place(model_graph(model.spec, self.view), ranks.device), model.outputs(self.embeddings)
        budget = device_budget(ranks.device) if ranks.device.type == "cuda" else spare_memory() // ranks.size
        with reused_buffers():
            tables = FileTables(self.folder)
            infer_layerwise(
                model,
                placed,
                tables,
                keep,
                ranks,
                budget,
                self.moment,
                lambda *done: emit({"progress": done}),
            )


def score_nodes(
    saved: SavedModel,
    view: View,
    embeddings: bool,
    options: TrainOptions,
    code: str | None = None,
    moment: int | None = None,
) -> tuple[Model, States]:
    """The model, and the states that its readout needs. `options` says on how many ranks and which device."""
    make_importable(code)
    model = saved.load()
    slots = model.outputs(embeddings)

    def build(folder: Path) -> dict[str, Any]:
        with progress.bar("Scoring") as update:
            job = _Score(saved, view, embeddings, folder, code, moment)
            run_on_ranks(job, options, folder / "scratch", lambda event: update(*event["progress"]))
        return {}

    name = fingerprint(saved.name, view.features.name, sorted(slots), moment)
    tables = FileTables(publish(view.store.workdir / "scores" / name, build).path)
    return model, {slot: shared(tables.read(slot)) for slot in slots}


def score_examples(
    saved: SavedModel, view: View, embeddings: bool, options: TrainOptions, code: str | None = None
) -> tuple[Model, Source]:
    """For examples that each have a time of their own, and so share no states."""
    make_importable(code)
    model = saved.load()
    near = Neighbourhoods(
        saved.load(), place(model_graph(model.spec, view), torch.device(device_type(options)))
    )
    return model, partial(near.states, embeddings=embeddings)

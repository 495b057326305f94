"""The scores artifact: a model's exact output for every node of a graph."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gnn.distributed import Ranks
from gnn.encoder import OUTPUT
from gnn.hop import States
from gnn.infer import infer_layerwise
from gnn.loader import as_tensors
from gnn.memory import reused_buffers
from gnn.model import Model
from gnn.options import TrainOptions
from gnn.schema import Slot
from pipeline import progress
from pipeline.features.matrices import View
from pipeline.launch.ranks import Emit, run_on_ranks
from pipeline.models.saved import SavedModel, make_importable, model_graph
from pipeline.store.arrays import create_array, map_array, write_rows
from pipeline.store.artifact import fingerprint, publish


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


def _wanted(model: Model, embeddings: bool) -> set[Slot]:
    return {Slot(end, name) for end in model.spec.ends for name in (OUTPUT, *[model.embedding] * embeddings)}


@dataclass(frozen=True)
class _Score:
    saved: SavedModel
    view: View
    embeddings: bool
    folder: Path
    code: str | None

    def __call__(self, ranks: Ranks, emit: Emit) -> None:
        make_importable(self.code)
        model = self.saved.load()
        graph, keep = model_graph(model.spec, self.view), _wanted(model, self.embeddings)
        with reused_buffers():
            infer_layerwise(
                model, graph, FileTables(self.folder), keep, ranks, lambda *done: emit({"progress": done})
            )


def score_nodes(
    saved: SavedModel, view: View, embeddings: bool, options: TrainOptions, code: str | None = None
) -> tuple[Model, States]:
    """The model, and the states that its readout needs. `options` says on how many ranks and which device."""
    make_importable(code)
    model = saved.load()
    slots = _wanted(model, embeddings)

    def build(folder: Path) -> dict[str, Any]:
        with progress.bar("Scoring") as update:
            job = _Score(saved, view, embeddings, folder, code)
            run_on_ranks(job, options, folder / "scratch", lambda event: update(*event["progress"]))
        return {}

    name = fingerprint(saved.name, view.features.name, sorted(slots))
    tables = FileTables(publish(view.features.path.parent.parent / "scores" / name, build).path)
    return model, as_tensors({slot: tables.read(slot) for slot in slots})

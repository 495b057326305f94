"""What each rank does to train: the loop, with a checkpoint after every epoch and by time within it."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from gnn.distributed import Ranks
from gnn.examples import Examples
from gnn.layers.custom import CustomLayerError
from gnn.memory import reused_buffers
from gnn.model import Model, ModelSpec
from gnn.options import SamplerOptions, TrainOptions
from gnn.schema import Relation
from gnn.train import Data, DivergedError, History, Trainer
from pipeline.errors import RunError, UserError
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.features.subgraph import bare_graph
from pipeline.launch.ranks import Emit
from pipeline.machine import free_memory
from pipeline.models.saved import Card, make_importable, model_graph, rank_view
from pipeline.store.artifact import FORMAT, check_format
from pipeline.store.files import commit, committed, discard
from pipeline.store.remote import shown

_REPORT_SECONDS = 0.1
_SAVING_SHARE = 0.05  # of the time. Quicker epochs share a checkpoint.


class FailedFitError(RunError):
    """With these settings, the loss does not stay finite."""


def split_examples(spec: ModelSpec, dataset: Dataset, view: View, split: str) -> Examples:
    nodes, keys, labels, stored = (
        dataset.array(split, name) for name in ("nodes", "keys", "labels", "stored")
    )
    assert nodes is not None and keys is not None
    own = view.matrix(spec.target) if spec.level == "edge" and isinstance(spec.target, Relation) else None
    inputs = None if own is None else own.take(stored, axis=0)
    return Examples(nodes, keys, labels, inputs, dataset.array(split, "times"))


def save_checkpoint(path: Path, state: dict[str, Tensor], history: History) -> None:
    commit(path, save(state, {"format": str(FORMAT), "history": json.dumps(asdict(history))}))


def load_checkpoint(path: Path) -> tuple[dict[str, Tensor], History] | None:
    if (data := committed(path)) is None:
        return None
    try:
        state = load(data)
    except SafetensorError as error:
        raise UserError(
            f"The checkpoint {shown(path)} is damaged. Delete it to train from the start."
        ) from error
    # The library gives the metadata only of a file on disk.
    about = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    check_format(int(about["format"]), shown(path))
    return state, History(**json.loads(about["history"]))


@dataclass(frozen=True)
class Fit:
    """The last checkpoint is its result. With none, only the epochs' figures are wanted."""

    card: Card
    dataset: Dataset
    view: View
    sampler: SamplerOptions
    options: TrainOptions
    checkpoint: Path | None = None
    code: str | None = None

    def trainer(self, ranks: Ranks) -> Trainer:
        spec, view = self.card.spec, rank_view(self.view, ranks)
        train, val = (split_examples(spec, self.dataset, view, split) for split in ("train", "val"))
        store = view.store if spec.level == "link" else view.store.outline()
        data = Data(model_graph(spec, view), train, val, bare_graph(store, self.dataset), bare_graph(store))
        return Trainer(
            Model(spec, self.options.seed), data, self.sampler, self.options, ranks, None, free_memory()
        )

    def __call__(self, ranks: Ranks, emit: Emit) -> None:
        make_importable(self.code)
        try:
            with reused_buffers():
                self._fit(self.trainer(ranks), self.checkpoint, emit)
        except DivergedError as error:
            if self.checkpoint:
                discard(self.checkpoint)
            raise FailedFitError(
                f"Training failed: {error}. Nothing was registered. Try a lower train.lr."
            ) from error
        except CustomLayerError as error:
            raise UserError(str(error)) from error

    def _fit(self, trainer: Trainer, checkpoint: Path | None, emit: Emit) -> None:
        if found := load_checkpoint(checkpoint) if checkpoint else None:
            trainer.restore(*found)
            emit({"resumed": trainer.history.epochs, "steps": trainer.history.steps})
        del found
        trainer.ranks.wait()  # all have read it before the next one is written
        steps, history = len(trainer.loader), trainer.history
        reported, saved, cost = 0.0, time.monotonic(), 0.0

        def keep() -> None:
            nonlocal saved, cost
            if checkpoint and trainer.ranks.rank == 0:
                started = time.monotonic()
                save_checkpoint(checkpoint, trainer.state(), history)
                saved = time.monotonic()
                cost = saved - started
                emit({"saved": True})

        def on_step() -> None:
            nonlocal reported
            if time.monotonic() - saved > self.options.checkpoint_every.total_seconds():
                keep()
            if time.monotonic() - reported > _REPORT_SECONDS:
                reported = time.monotonic()
                emit({"progress": (len(history.epochs) * steps + history.steps, steps * self.options.epochs)})

        for figures in trainer.fit(on_step):
            if cost < _SAVING_SHARE * (time.monotonic() - saved):
                keep()
            emit({"epoch": figures, "number": len(history.epochs)})
        keep()

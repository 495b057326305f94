"""What each rank does to train: the loop, with a checkpoint after every epoch."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from gnn.distributed import Ranks
from gnn.examples import Examples
from gnn.layers.custom import CustomLayerError
from gnn.memory import reused_buffers
from gnn.model import Model, ModelSpec
from gnn.options import SamplerOptions, TrainOptions
from gnn.train import Data, DivergedError, History, Trainer
from pipeline.errors import RunError, UserError
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.features.subgraph import bare_graph
from pipeline.launch.ranks import Emit
from pipeline.models.saved import Card, make_importable, model_graph, save_model
from pipeline.store.artifact import FORMAT, check_format, flush

HISTORY = "history.json"
_REPORT_SECONDS = 0.1


def split_examples(spec: ModelSpec, dataset: Dataset, view: View, split: str) -> Examples:
    nodes, keys, labels, stored = (
        dataset.array(split, name) for name in ("nodes", "keys", "labels", "stored")
    )
    assert nodes is not None and keys is not None
    own = view.matrix(spec.target) if spec.level == "edge" else None
    return Examples(nodes, keys, labels, None if own is None else own[stored], dataset.array(split, "times"))


def save_checkpoint(path: Path, trainer: Trainer) -> None:
    path.parent.mkdir(exist_ok=True)
    fresh = path.with_suffix(".new")
    fresh.write_bytes(
        save(trainer.state(), {"format": str(FORMAT), "history": json.dumps(asdict(trainer.history))})
    )
    flush(fresh)
    fresh.replace(path)


def load_checkpoint(path: Path, trainer: Trainer) -> None:
    try:
        with safe_open(path, "pt") as file:
            check_format(int(file.metadata()["format"]), path)
            names = file.keys()
            trainer.restore(
                {name: file.get_tensor(name).clone() for name in names},
                History(**json.loads(file.metadata()["history"])),
            )
    except SafetensorError as error:
        raise UserError(f"The checkpoint {path} is damaged. Delete it to train from the start.") from error


@dataclass(frozen=True)
class Fit:
    card: Card
    dataset: Dataset
    view: View
    sampler: SamplerOptions
    options: TrainOptions
    checkpoint: Path
    folder: Path  # gets the model
    code: str | None

    def trainer(self, ranks: Ranks) -> Trainer:
        spec, store = self.card.spec, self.view.store
        train, val = (split_examples(spec, self.dataset, self.view, split) for split in ("train", "val"))
        data = Data(
            model_graph(spec, self.view), train, val, bare_graph(store, self.dataset), bare_graph(store)
        )
        return Trainer(Model(spec, self.options.seed), data, self.sampler, self.options, ranks)

    def __call__(self, ranks: Ranks, emit: Emit) -> None:
        make_importable(self.code)
        try:
            with reused_buffers():
                self._fit(self.trainer(ranks), emit)
        except DivergedError as error:
            self.checkpoint.unlink(missing_ok=True)
            raise RunError(
                f"Training failed: {error}. Nothing was registered. Try a lower train.lr."
            ) from error
        except CustomLayerError as error:
            raise UserError(str(error)) from error

    def _fit(self, trainer: Trainer, emit: Emit) -> None:
        if self.checkpoint.exists():
            load_checkpoint(self.checkpoint, trainer)
            emit({"resumed": trainer.history.epochs})
        steps = len(trainer.loader)
        done, reported = len(trainer.history.epochs) * steps, 0.0

        def on_step() -> None:
            nonlocal done, reported
            done += 1
            if time.monotonic() - reported > _REPORT_SECONDS:
                reported = time.monotonic()
                emit({"progress": (done, steps * self.options.epochs)})

        leads = trainer.ranks.rank == 0
        for figures in trainer.fit(on_step):
            if leads:
                save_checkpoint(self.checkpoint, trainer)
            emit({"epoch": figures})
        if leads:
            save_model(self.folder, self.card, trainer.best_weights)
            (self.folder / HISTORY).write_text(
                json.dumps(asdict(trainer.history) | {"options": trainer.options.model_dump()})
            )

"""The model artifact."""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gnn.defaults import Sizes, settle
from gnn.train import History
from pipeline import progress
from pipeline.config.job import Config
from pipeline.errors import UserError
from pipeline.features.dataset import Dataset
from pipeline.features.matrices import View
from pipeline.launch.ranks import Launcher
from pipeline.models.fitting import Fit, load_checkpoint, save_checkpoint
from pipeline.models.saved import SavedModel, make_importable, save_model, shardable_bytes
from pipeline.models.seen import write_seen
from pipeline.models.specs import describe_model, model_options
from pipeline.models.warm import warm_weights
from pipeline.store.artifact import fingerprint, publish
from pipeline.store.files import checksum, committed

log = logging.getLogger("graphmill")
HISTORY = "history.json"
Epochs = list[dict[str, float]]
_QUIET_SECONDS = 10
_WARM_RATE = 1 / 3


def _source_of_class(config: Config) -> str | None:
    """A checksum of the module with the user's class, so that editing it trains again."""
    if not config.model.is_custom:
        return None
    import gnn.dgl_import  # noqa: F401  (finding a submodule imports its package, which may import dgl)

    make_importable(config.code)
    module = config.model.kind.partition(":")[0]
    try:
        found = find_spec(module)
    except ImportError:
        found = None
    if found is None or found.origin is None:
        raise UserError(
            f"model.kind names the module {module}, which is neither installed nor in {config.code}."
        )
    return checksum(Path(found.origin))


def training_settings(config: Config) -> list[Any]:
    """The number of ranks and of checkpoints changes no model."""
    wanted: dict[str, Any] = {"task": {"class_weights", "transform"}, "sampler": True, "train": True}
    settings = config.model_dump(
        mode="json", include=wanted, exclude={"train": {"ranks", "checkpoint_every"}}
    )
    return [settings, _source_of_class(config)]


def model_path(config: Config, dataset: Dataset, view: View, parent: SavedModel | None = None) -> Path:
    inputs = dataset.artifact.name, view.features.name, parent and parent.name
    options = model_options(config, dataset, view).model_dump()
    return config.root / "models" / fingerprint(inputs, options, training_settings(config))


class _Listener:
    """Passes on what the leading rank reports: to the progress bar, the log and a list of epochs."""

    def __init__(self, update: Callable[[int, int], None], epochs: Epochs) -> None:
        self.update, self.epochs, self.said = update, epochs, time.monotonic()

    def __call__(self, event: dict[str, Any]) -> None:
        if "progress" in event:
            self.update(*event["progress"])
        elif "resumed" in event:
            self.epochs[:] = event["resumed"]
            if self.epochs or event["steps"]:
                log.info(
                    f"Resuming after epoch {len(self.epochs)}"
                    + f" and {event['steps']} steps" * bool(event["steps"])
                )
        elif "epoch" in event:
            self.epochs[event["number"] - 1 :] = [event["epoch"]]
            if time.monotonic() - self.said > _QUIET_SECONDS:
                self.said = time.monotonic()
                figures = ", ".join(f"{name} {value:.4g}" for name, value in event["epoch"].items())
                log.info(f"Epoch {event['number']}: {figures}")


def fit(
    config: Config,
    dataset: Dataset,
    view: View,
    launcher: Launcher,
    epochs: Epochs,
    parent: SavedModel | None = None,
) -> SavedModel:
    """From the `parent`'s weights, if they fit. `epochs` gets each one's figures as it ends."""
    path = model_path(config, dataset, view, parent)
    checkpoint = config.root / "checkpoints" / f"{path.name}.safetensors"

    def build(folder: Path) -> dict[str, Any]:
        make_importable(launcher.code)
        card, keys = describe_model(config, dataset, view), dataset.array("train", "keys")
        assert keys is not None
        start = parent and warm_weights(parent, card, view.store, config.train.seed)
        if parent and not start:
            log.info("The champion is another kind of model, so training starts afresh")
        if start and committed(checkpoint) is None:
            save_checkpoint(checkpoint, {f"model/{name}": value for name, value in start.items()}, History())
        sizes = Sizes(len(keys), dataset.artifact.facts["splits"]["val"], view.store.num_nodes)
        options = settle(config.train, card.spec, config.sampler, sizes)
        if start and options.lr:  # at the full rate, the first steps would undo much of what it knows
            options = options.model_copy(update={"lr": _WARM_RATE * options.lr})
        job = Fit(card, dataset, view, config.sampler, options, checkpoint, launcher.code)
        with progress.bar("Training") as update:
            launcher.run(job, config.root, _Listener(update, epochs), shardable_bytes(card.spec, view))
        last = load_checkpoint(checkpoint)
        assert last
        state, history = last
        save_model(
            folder, card, {name[5:]: value for name, value in state.items() if name.startswith("best/")}
        )
        write_seen(folder, keys, parent.folder if parent and start else None)
        (folder / HISTORY).write_text(
            json.dumps(asdict(history) | {"options": options.model_dump(mode="json"), "is_warm": bool(start)})
        )
        return {"store": view.store.artifact.name}

    publish(path, build)
    epochs[:] = history_of(path)["epochs"]
    return SavedModel.open(path, [config.model.kind])


def history_of(model: Path) -> dict[str, Any]:
    return json.loads((model / HISTORY).read_bytes())

"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gnn.distributed import Ranks
from gnn.graph import Graph
from gnn.loader import Batch, Examples, Loader, as_tensors
from gnn.model import Model
from gnn.options import ALL_NEIGHBOURS, SamplerOptions, TrainOptions

# Up to here, validating with all neighbours in one batch is exact and about as cheap as sampling.
_SMALL_GRAPH_EDGES = 500_000


class DivergedError(Exception):
    """The loss stopped being a finite number."""


@dataclass
class History:
    """Each finished epoch's figures, such as `train_loss` and `val_accuracy`, and which epoch is best."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    best: int = 0


class Trainer:
    """Adam with early stopping. `state` and `history` after any epoch are enough to resume exactly."""

    def __init__(
        self,
        model: Model,
        graph: Graph,
        train: Examples,
        val: Examples,
        sampler: SamplerOptions,
        options: TrainOptions,
        ranks: Ranks,
    ) -> None:
        self.model, self.options, self.ranks = model.to(ranks.device).train(), options, ranks
        self.history = History()
        self.best_weights: dict[str, Tensor] = {}
        self._features = as_tensors(graph.features)
        self._parallel = ranks.wrap(self.model)
        self._optimizer = torch.optim.Adam(
            model.parameters(), options.lr, weight_decay=options.weight_decay, fused=True
        )
        encoder, layers = model.encoder, model.spec.options.layers
        fanouts, size = encoder.fanouts(sampler.for_layers(layers)), options.batch_size
        self.loader = Loader(graph, train, fanouts, size, options.seed, ranks, encoder.reads_stored_rows)
        if graph.num_edges <= _SMALL_GRAPH_EDGES:
            fanouts, size = encoder.fanouts([ALL_NEIGHBOURS] * layers), max(size, _SMALL_GRAPH_EDGES // 8)
        self._val_loader = Loader(graph, val, fanouts, size, options.seed, ranks)

    def step(self, batch: Batch) -> Tensor:
        """One update. Returns this rank's summed loss."""
        self._optimizer.zero_grad()
        bf16 = self.options.precision == "bf16"
        with torch.autocast(self.ranks.device.type, torch.bfloat16, enabled=bf16):
            logits = self._parallel(batch.hops, self._features)
        loss = self.model.spec.objective.loss(logits, batch.labels)
        # DDP takes the mean over ranks. This makes it the mean over examples, however they are shared.
        (loss * (self.ranks.size / batch.global_size)).backward()
        self._optimizer.step()
        return loss.detach()

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Metrics over all ranks. Every call draws the same neighbours, so that epochs compare fairly."""
        if not len(self._val_loader):
            return {}
        self.model.eval()
        batches = self._val_loader.epoch(0)
        mine = [(self.model(batch.hops, self._features).cpu(), batch.labels.cpu()) for batch in batches]
        self.model.train()
        logits, labels = zip(*(pair for share in self.ranks.gather(mine) for pair in share), strict=True)
        return self.model.spec.objective.metrics(torch.cat(logits), torch.cat(labels))

    def fit(self, on_step: Callable[[], None] = lambda: None) -> Iterator[dict[str, float]]:
        """Run the remaining epochs, yielding each one's figures. `best_weights` holds the result."""
        history, options = self.history, self.options
        while (epoch := len(history.epochs)) < options.epochs and epoch - history.best <= options.patience:
            started, loss = time.perf_counter(), torch.zeros((), device=self.ranks.device)
            for batch in self.loader.epoch(epoch):
                loss += self.step(batch)
                on_step()
            figures = {"train_loss": sum(self.ranks.gather(loss.item())) / len(self.loader.examples)}
            figures |= {f"val_{name}": value for name, value in self.validate().items()}
            if not all(map(math.isfinite, figures.values())):
                raise DivergedError(f"the loss is not finite in epoch {epoch + 1}")
            history.epochs.append(figures | {"epoch_seconds": time.perf_counter() - started})
            if self._merit(figures) >= self._merit(history.epochs[history.best]):
                history.best = epoch
                self.best_weights = {name: value.cpu().clone() for name, value in self.model.state_dict().items()}
            yield history.epochs[-1]

    def _merit(self, figures: dict[str, float]) -> tuple[float, float]:
        """The loss breaks ties. With no validation rows all epochs tie, and the last one is kept."""
        metric = self.options.metric or self.model.spec.objective.default_metric
        score = 0.0 if metric == "loss" else figures.get(f"val_{metric}", 0.0)
        return score, -figures.get("val_loss", 0.0)

    def state(self) -> dict[str, Tensor]:
        groups = {"model": self.model.state_dict(), "best": self.best_weights}
        groups |= {str(number): values for number, values in self._optimizer.state_dict()["state"].items()}
        return {f"{group}/{name}": value.cpu() for group in groups for name, value in groups[group].items()}

    def restore(self, state: dict[str, Tensor], history: History) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in state.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = value
        self.model.load_state_dict(groups.pop("model"))
        self.best_weights, self.history = groups.pop("best"), history
        moments = {int(number): values for number, values in groups.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

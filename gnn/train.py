"""The training loop, one for every encoder, level and objective."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gnn.defaults import Sizes, repays_bf16, settle
from gnn.distributed import Ranks
from gnn.examples import Batches, Examples
from gnn.graph import Graph
from gnn.loader import Batch, Loader, Order
from gnn.model import Model, ModelSpec
from gnn.optimizer import Adam
from gnn.options import LOWER_IS_BETTER, SamplerOptions, TrainOptions
from gnn.placement import place
from gnn.replay import Replayed
from gnn.sampling.negatives import Negatives
from gnn.schema import Relation
from gnn.tasks.objectives import evaluate

EVALUATION_NEGATIVES = 100
# Up to here, validating with all neighbours in large batches is exact and about as cheap as sampling.
_SMALL_GRAPH_EDGES = 1_000_000
_ENOUGH_TO_VALIDATE = 20_000  # examples. They tell epochs apart to within a few thousandths.
_EMBEDDING_SPEED = 2  # times the learning rate. Faster rows memorise their few examples.


class DivergedError(Exception):
    """The loss stopped being a finite number."""


@dataclass
class History:
    """Each finished epoch's figures, such as `train_loss` and `val_accuracy`, and which epoch is best."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    best: int = 0
    steps: int = 0  # taken since the last finished epoch

    @property
    def stale(self) -> int:
        """Epochs since the best or since the lowest loss, which still falls where a metric has a plateau."""
        losses = [epoch.get("val_loss", 0.0) for epoch in self.epochs] or [0.0]
        return len(self.epochs) - max(self.best, losses.index(min(losses)))


@dataclass(frozen=True)
class Data:
    graph: Graph  # what messages travel on: at link level with no times, without the held-out links
    train: Examples
    val: Examples
    # Links that are not to be taken for negatives, with their sources in key order:
    known: Graph  # in training
    whole: Graph  # in validation


def evaluation_batches(spec: ModelSpec, examples: Examples, whole: Graph, size: int) -> Batches:
    """The same on every call, whatever the training seed."""
    if spec.level == "link" and isinstance(spec.target, Relation):
        return Batches(
            examples, min(size, 2048), 0, Negatives(whole, spec.target, "uniform", EVALUATION_NEGATIVES)
        )
    return Batches(examples, size, 0)


class Trainer:
    """Adam with early stopping. `state` and `history` after any step are enough to resume exactly."""

    def __init__(
        self,
        model: Model,
        data: Data,
        sampler: SamplerOptions,
        options: TrainOptions,
        ranks: Ranks,
        budget: int | None = None,
        memory: int | None = None,
    ) -> None:
        """`budget` is the bytes that the graph may take on the device, and `memory` on the host."""
        spec, graph = model.spec, data.graph
        options = settle(options, spec, sampler, Sizes(len(data.train), len(data.val), graph.total_nodes))
        assert options.batch_size and options.lr and options.weight_decay is not None
        self.model, self.options, self.ranks = model.to(ranks.device), options, ranks
        self.history = History()
        self.best_weights: dict[str, Tensor] = {}
        self._embeddings = model.encoder.complete.embeddings
        for name, table in self._embeddings.items():
            table.adopt(graph.keys[name])
        self._optimizer = Adam(model, options.lr, options.weight_decay)
        self._squares = {
            name: table.rows.new_zeros(len(table.rows)) for name, table in self._embeddings.items()
        }
        fanouts, size = sampler.fanouts_for(spec.options, spec.level, spec.graph.links), options.batch_size
        is_small, placed = graph.num_edges <= _SMALL_GRAPH_EDGES, place(graph, ranks.device, budget, memory)
        is_repaid = repays_bf16(spec, graph.num_edges / graph.total_nodes, fanouts, size, ranks.device)
        self._is_bf16 = (
            is_repaid and not is_small if options.precision == "auto" else options.precision == "bf16"
        )
        exact = is_small and not spec.recall
        judged = data.val.sample(max(_ENOUGH_TO_VALIDATE, len(data.train) // 8))
        validation = evaluation_batches(spec, judged, data.whole, max(size, 1 << 16) if exact else size)
        self._val_loader = Loader(
            model.eval(), placed, validation, None if exact else fanouts, ranks, sampler.kind
        )
        is_reusable = exact and len(validation) == 1 and not graph.is_spread
        self._val_batches = list(self._val_loader.epoch(0)) if is_reusable else None
        negatives = None
        if spec.level == "link" and isinstance(spec.target, Relation):
            negatives = Negatives(data.known, spec.target, sampler.negatives, sampler.negatives_per_link)
        batches = Batches(data.train, size, options.seed, negatives)
        self.loader = Loader(model.train(), placed, batches, fanouts, ranks, sampler.kind)
        self._replayed_gradients = Replayed(
            lambda order: self._gradients(self.loader.build(order)), ranks.device
        )
        self._replayed_outputs = Replayed(
            lambda order: self._outputs(self._val_loader.build(order)), ranks.device
        )

    def _outputs(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """And the labels."""
        with torch.autocast(self.ranks.device.type, torch.bfloat16, self._is_bf16, cache_enabled=False):
            return self.model(batch.hops, batch.features, batch.rows, batch.inputs), batch.labels

    def _gradients(self, batch: Batch) -> tuple[Tensor, dict[str, tuple[Tensor, Tensor]]]:
        """Fills the optimizer's gradient. Returns the summed loss, and the embeddings' gradients."""
        self._optimizer.gradient.zero_()
        device, is_custom = self.ranks.device, self.model.spec.options.is_custom
        # For users' layers, whose own dropout should resume as it would have gone on.
        with torch.random.fork_rng([device] * (device.type == "cuda"), enabled=is_custom):
            if is_custom:
                torch.manual_seed(batch.hops[0].salt ^ self.ranks.rank)
            loss = self.model.spec.objective.loss(*self._outputs(batch))
        # The ranks' gradients then add up to the mean over examples, however those are shared.
        (loss * batch.weight).backward()
        return loss.detach(), {name: table.gradient() for name, table in self._embeddings.items()}

    def step(self, batch: Batch | Order) -> Tensor:
        """One update. Returns this rank's summed loss, which the next step may overwrite."""
        loss, sparse = self._gradients(batch) if isinstance(batch, Batch) else self._replayed_gradients(batch)
        self.ranks.add_up(self._optimizer.gradient)
        self._optimizer.step()
        for name, table in self._embeddings.items():
            table.update(
                *sparse[name], self._squares[name], _EMBEDDING_SPEED * self._optimizer.lr, self.ranks
            )
        return loss

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """Metrics over all ranks. Every call draws the same neighbours, so that epochs compare fairly."""
        if not len(self._val_loader):
            return {}
        self.model.eval()
        parts = [
            [
                part.clone()
                for part in (
                    self._outputs(batch) if isinstance(batch, Batch) else self._replayed_outputs(batch)
                )
            ]
            for batch in self._val_batches or self._val_loader.epoch(0)
        ]
        self.model.train()
        mine = [torch.cat(column).cpu() for column in zip(*parts, strict=True)]
        outputs, labels = map(torch.cat, zip(*self.ranks.gather(mine), strict=True))
        return evaluate(self.model.spec.objective, outputs, labels)

    def fit(self, on_step: Callable[[], None] = lambda: None) -> Iterator[dict[str, float]]:
        """Run the remaining epochs, yielding each one's figures. `best_weights` holds the result."""
        history, options = self.history, self.options
        while (epoch := len(history.epochs)) < options.epochs and history.stale <= options.patience:
            started, loss = time.perf_counter(), torch.zeros((), device=self.ranks.device)
            seen = len(self.loader.batches.examples) * (1 - history.steps / len(self.loader))
            for batch in self.loader.epoch(epoch, history.steps):
                loss += self.step(batch)
                history.steps = (history.steps + 1) % len(self.loader)
                if history.steps:  # the last step is reported with its epoch
                    on_step()
            figures = {"train_loss": sum(self.ranks.gather(loss.item())) / seen}
            figures |= {f"val_{name}": value for name, value in self.validate().items()}
            if not all(map(math.isfinite, figures.values())):
                raise DivergedError(f"the loss is not finite in epoch {epoch + 1}")
            history.epochs.append(figures | {"epoch_seconds": time.perf_counter() - started})
            if self._merit(figures) >= self._merit(history.epochs[history.best]):
                history.best = epoch
                self.best_weights = {
                    name: value.cpu().clone() for name, value in self.model.state_dict().items()
                }
            yield history.epochs[-1]

    def _merit(self, figures: dict[str, float]) -> tuple[float, float]:
        """The loss breaks ties. With no validation rows all epochs tie, and the last one is kept."""
        score = figures.get(f"val_{self.options.metric}", 0.0)
        return -score if self.options.metric in LOWER_IS_BETTER else score, -figures.get("val_loss", 0.0)

    @property
    def _optimizer_state(self) -> dict[str, dict[str, Tensor]]:
        return self._optimizer.state | {"embeddings": self._squares}

    def state(self) -> dict[str, Tensor]:
        groups = {"model": self.model.state_dict(), "best": self.best_weights, **self._optimizer_state}
        return {
            f"{group}/{name}": value.cpu().clone()
            for group in groups
            for name, value in groups[group].items()
        }

    def restore(self, state: dict[str, Tensor], history: History) -> None:
        """A state with only the `model` group is a warm start."""
        weights = {
            group: {
                key.partition("/")[2]: value for key, value in state.items() if key.startswith(f"{group}/")
            }
            for group in ("model", "best")
        }
        self.model.load_state_dict(weights["model"])
        self.best_weights, self.history = weights["best"], history
        history.steps %= len(self.loader)  # the default batch may have been smaller when it was saved
        for group, values in self._optimizer_state.items():
            for name, value in values.items():
                value.copy_(state.get(f"{group}/{name}", value))

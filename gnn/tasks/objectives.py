"""Objectives: the loss on a batch's outputs, what they mean, and their metrics.

A loss is a sum over rows. The training loop divides it by the number of rows on all ranks.
"""

from functools import cache
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from gnn.options import LOWER_IS_BETTER, Metric, Options
from gnn.tasks import metrics

_SKEWED = 10  # times as many rows in the commonest class as in the rarest


@cache
def _on_device(weights: tuple[float, ...], device: torch.device) -> Tensor:
    """Copied once, since a copy makes a step wait."""
    return torch.tensor(weights, device=device)


class Classification(Options):
    """Cross-entropy on one logit a class."""

    kind: Literal["classification"] = "classification"
    counts: tuple[int, ...]  # training rows in each class
    weights: tuple[float, ...] | None = None
    positive: int = 1  # of two classes

    @property
    def width(self) -> int:
        return len(self.counts)

    @property
    def default_metric(self) -> Metric:
        skewed = max(self.counts) >= _SKEWED * min(count for count in self.counts if count)
        if self.width == 2:
            return "average_precision" if skewed else "roc_auc"
        return "macro_f1" if skewed else "accuracy"

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        weights = _on_device(self.weights, outputs.device) if self.weights else None
        return functional.cross_entropy(outputs, labels, weights, reduction="sum")

    def decode(self, outputs: Tensor) -> tuple[np.ndarray, np.ndarray | None]:
        """Predictions, and probabilities where the objective has them."""
        return outputs.argmax(dim=1).numpy(), outputs.softmax(dim=1).numpy()

    def metrics(self, outputs: Tensor, labels: np.ndarray) -> dict[str, float]:
        figures = metrics.class_metrics(labels, outputs.argmax(dim=1).numpy(), self.width)
        if self.width == 2:
            margin = outputs[:, self.positive] - outputs[:, 1 - self.positive]
            figures |= metrics.ranking_metrics(labels == self.positive, margin.numpy())
        return figures


class Multilabel(Options):
    """Binary cross-entropy on one logit a label."""

    kind: Literal["multilabel"] = "multilabel"
    width: int
    weights: tuple[float, ...] | None = None  # of each label's positive rows
    never_empty: bool = False  # no training row lacks a label, so the likeliest one is always predicted
    default_metric: Metric = "micro_f1"

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        weights = _on_device(self.weights, outputs.device) if self.weights else None
        return functional.binary_cross_entropy_with_logits(
            outputs, labels.float(), pos_weight=weights, reduction="sum"
        )

    def decode(self, outputs: Tensor) -> tuple[np.ndarray, np.ndarray | None]:
        chosen = outputs > 0
        if self.never_empty:
            chosen.scatter_(1, outputs.argmax(dim=1, keepdim=True), True)
        return chosen.numpy(), outputs.sigmoid().numpy()

    def metrics(self, outputs: Tensor, labels: np.ndarray) -> dict[str, float]:
        ranking = metrics.ranking_metrics(labels.ravel(), outputs.numpy().ravel())
        return metrics.label_set_metrics(labels, self.decode(outputs)[0]) | ranking


class Regression(Options):
    """Squared error on the standardised target.

    With a `knee`, the target is first taken through asinh(y / knee): linear near 0 and logarithmic far
    from it, so that a few huge values don't decide every step.
    """

    kind: Literal["regression"] = "regression"
    mean: float
    deviation: float
    knee: float | None = None
    limit: float = 0.0  # with a knee: the largest value that is trusted to go through sinh
    default_metric: Metric = "loss"
    width: int = 1

    @classmethod
    def fit(cls, values: np.ndarray, transform: str) -> "Regression":
        centred = values - values.mean()
        skewed = abs(np.mean(centred**3)) > 3 * np.mean(centred**2) ** 1.5
        knee = None
        if values.any() and (transform == "log" or (transform == "auto" and skewed)):
            # At the mean only the tail is pressed, which keeps predictions of large values near their size.
            knee = float((np.median if transform == "log" else np.mean)(np.abs(values[values != 0])))
            values = np.arcsinh(values / knee)
        return cls(mean=values.mean(), deviation=values.std() or 1, knee=knee, limit=np.abs(values).max() + 1)

    def encode(self, values: Tensor) -> Tensor:
        return (
            ((values / self.knee).asinh() if self.knee else values).sub(self.mean).div(self.deviation).float()
        )

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return functional.mse_loss(outputs[:, 0], self.encode(labels), reduction="sum")

    def decode(self, outputs: Tensor) -> tuple[np.ndarray, np.ndarray | None]:
        values = outputs[:, 0].double() * self.deviation + self.mean
        return (
            values.clamp(-self.limit, self.limit).sinh() * self.knee if self.knee else values
        ).numpy(), None

    def metrics(self, outputs: Tensor, labels: np.ndarray) -> dict[str, float]:
        return metrics.value_metrics(labels, self.decode(outputs)[0])


class Ranking(Options):
    """Binary cross-entropy on a link, in column 0, and its negatives, which together weigh as much.

    The labels say which negatives could be drawn.
    """

    kind: Literal["ranking"] = "ranking"
    default_metric: Metric = "roc_auc"
    width: int = 1

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        negatives = (functional.softplus(outputs[:, 1:]) * labels).sum(dim=1) / labels.sum(dim=1).clamp(min=1)
        return (functional.softplus(-outputs[:, 0]) + negatives).sum() / 2

    def decode(self, outputs: Tensor) -> tuple[np.ndarray, np.ndarray | None]:
        return outputs[:, 0].double().sigmoid().numpy(), None

    def metrics(self, outputs: Tensor, labels: np.ndarray) -> dict[str, float]:
        rows = labels.any(axis=1)
        if not rows.any():
            return {}
        positive, negatives, valid = outputs.numpy()[rows, 0], outputs.numpy()[rows, 1:], labels[rows]

        def against(others: np.ndarray) -> dict[str, float]:
            return metrics.ranking_metrics(
                np.arange(len(positive) + len(others)) < len(positive), np.append(positive, others)
            )

        # Precision depends on how many negatives there are. The custom is one for each link.
        balanced = against(negatives[np.arange(len(valid)), valid.argmax(axis=1)])
        return (
            balanced
            | {"roc_auc": against(negatives[valid])["roc_auc"]}
            | metrics.rank_metrics(positive, negatives, valid)
        )


Objective = Annotated[Classification | Multilabel | Regression | Ranking, Field(discriminator="kind")]


def evaluate(objective: Objective, outputs: Tensor, labels: Tensor) -> dict[str, float]:
    if not torch.isfinite(outputs).all():
        return {"loss": float("nan")}
    return objective.metrics(outputs, labels.numpy()) | {
        "loss": objective.loss(outputs, labels).item() / len(labels)
    }


def lead(objective: Objective, outputs: Tensor, labels: Tensor) -> dict[str, float]:
    """By how much each metric beats the best constant's: in points or, for an error, as a share of it."""
    if isinstance(objective, Classification):
        constant = (torch.bincount(labels, minlength=objective.width) + 0.5).log()
    elif isinstance(objective, Multilabel):
        constant = labels.float().mean(dim=0).logit(1e-6)
    else:
        constant = objective.encode(labels).mean() if isinstance(objective, Regression) else torch.zeros(())
    ours, theirs = (evaluate(objective, values, labels) for values in (outputs, constant.expand_as(outputs)))
    return {
        name: 1 - value / max(theirs[name], 1e-12) if name in LOWER_IS_BETTER else value - theirs[name]
        for name, value in ours.items()
    }

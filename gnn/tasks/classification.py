"""One class a row, out of two or more."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from gnn.options import Metric
from gnn.tasks.metrics import class_metrics, ranking_metrics


@dataclass(frozen=True)
class Classification:
    """Cross-entropy on one logit a class. Of two classes, the second is the positive one."""

    classes: int

    @property
    def width(self) -> int:
        return self.classes

    @property
    def default_metric(self) -> Metric:
        return "roc_auc" if self.classes == 2 else "accuracy"

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The sum over rows. The loop divides by the count over all ranks."""
        return functional.cross_entropy(logits.float(), labels, reduction="sum")

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def metrics(self, logits: Tensor, labels: Tensor) -> dict[str, float]:
        truth = labels.numpy()
        metrics = class_metrics(truth, logits.argmax(dim=1).numpy(), self.classes)
        if self.classes == 2:
            metrics |= ranking_metrics(truth == 1, np.diff(logits.numpy())[:, 0])
        return metrics | {"loss": self.loss(logits, labels).item() / len(labels)}

"""Classification metrics. One that the labels leave undefined is left out."""

import numpy as np


def class_metrics(labels: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, float]:
    hits = np.bincount(labels[labels == predicted], minlength=classes)
    appearances = np.bincount(labels, minlength=classes) + np.bincount(predicted, minlength=classes)
    present = appearances > 0
    accuracy = float(hits.sum() / len(labels))
    macro_f1 = float(np.mean(2 * hits[present] / appearances[present]))
    return {"accuracy": accuracy, "macro_f1": macro_f1, "micro_f1": accuracy}


def ranking_metrics(positive: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """ROC AUC and average precision. Rows with equal scores pass each threshold together."""
    if positive.all() or not positive.any():
        return {}
    _, level = np.unique(-scores, return_inverse=True)
    true, rows = np.bincount(level, positive), np.bincount(level)
    false, true_so_far = rows - true, np.cumsum(true)
    return {
        "roc_auc": float((false * (true_so_far - true / 2)).sum() / (true.sum() * false.sum())),
        "average_precision": float((true * true_so_far / np.cumsum(rows)).sum() / true.sum()),
    }

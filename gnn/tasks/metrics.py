"""Metrics. One that the labels leave undefined is left out."""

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


def label_set_metrics(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Both are [rows, labels] of booleans. Accuracy is the share of rows with exactly the right set."""
    hits, appearances = (truth & predicted).sum(axis=0), truth.sum(axis=0) + predicted.sum(axis=0)
    present = appearances > 0
    metrics = {"accuracy": float((truth == predicted).all(axis=1).mean())}
    if present.any():
        metrics["macro_f1"] = float(np.mean(2 * hits[present] / appearances[present]))
        metrics["micro_f1"] = float(2 * hits.sum() / appearances.sum())
    return metrics


def value_metrics(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    errors = predicted - truth
    metrics = {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
    return metrics | ({"r2": float(1 - np.mean(errors**2) / truth.var())} if truth.var() > 0 else {})


def rank_metrics(positive: np.ndarray, negatives: np.ndarray, valid: np.ndarray) -> dict[str, float]:
    """Expected values when ties are broken at random, so that a constant score does no better than chance."""
    above = ((negatives > positive[:, None]) & valid).sum(axis=1)
    places = ((negatives == positive[:, None]) & valid).sum(axis=1) + 1
    harmonic = np.concatenate([[0], np.cumsum(1 / np.arange(1, negatives.shape[1] + 2))])
    return {
        "mrr": float(np.mean((harmonic[above + places] - harmonic[above]) / places)),
        "hits_at_10": float(np.mean(np.clip(10 - above, 0, places) / places)),
    }

"""Slide-level metrics, for many weightings of the slides at once: a bootstrap resample is a row of weights."""

import numpy as np


def youden_threshold(labels: np.ndarray, scores: np.ndarray) -> float:
    """The cut with the largest sensitivity + specificity, midway between the scores on either side of it."""
    values = np.unique(scores)
    positive, negative = np.sort(scores[labels == 1]), np.sort(scores[labels == 0])
    index = np.searchsorted(negative, values) * len(positive) - np.searchsorted(positive, values) * len(negative)
    best = int(index.argmax())
    middle = (values[best] + values[max(best - 1, 0)]) / 2
    return float(middle if middle > values[max(best - 1, 0)] else values[best])


def binary_auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """(B,) for (B, n) weights. Ties count half. NaN where a class has no weight."""
    weights = np.ones((1, len(scores))) if weights is None else weights
    order = np.argsort(scores[~positive])
    ranked, negatives = scores[~positive][order], weights[:, ~positive][:, order]
    below = np.concatenate([np.zeros((len(weights), 1)), negatives.cumsum(axis=1)], axis=1)
    beaten = sum(below[:, np.searchsorted(ranked, scores[positive], side)] for side in ("left", "right")) / 2
    return _ratio((beaten * weights[:, positive]).sum(axis=1), weights[:, positive].sum(axis=1) * below[:, -1], np.nan)


def metrics(
    labels: np.ndarray, probabilities: np.ndarray, decided: np.ndarray, weights: np.ndarray, positive: int = -1
) -> np.ndarray:
    """(B, M) in the order of `Classification.metrics`, and NaN where a class that a metric needs is absent.

    All but accuracy are means over classes, each against the rest. With two classes, though, sensitivity and
    specificity are those of the `positive` one. A class that is never predicted has precision 0.
    """
    classes = np.arange(probabilities.shape[1])
    is_true, is_decided = labels[:, None] == classes, decided[:, None] == classes
    actual, called, right = weights @ is_true, weights @ is_decided, weights @ (is_true & is_decided)
    scored = classes[1:] if len(classes) == 2 else classes
    auc = np.mean([binary_auc(labels == each, probabilities[:, each], weights) for each in scored], axis=0)
    absent = np.where((actual == 0).any(axis=1), np.nan, 0.0)
    others = actual.sum(axis=1, keepdims=True) - actual
    detected = [positive] if len(classes) == 2 else classes
    return np.stack(
        [
            auc,
            _ratio(2 * right, actual + called, 0.0).mean(axis=1) + absent,
            _ratio(right.sum(axis=1), actual.sum(axis=1), np.nan),
            _ratio(right, called, 0.0).mean(axis=1) + absent,
            _ratio(right, actual, 0.0).mean(axis=1) + absent,
            _ratio(right, actual, np.nan)[:, detected].mean(axis=1),
            _ratio(others - called + right, others, np.nan)[:, detected].mean(axis=1).clip(0, 1),
        ],
        axis=1,
    )


def _ratio(above: np.ndarray, below: np.ndarray, undefined: float) -> np.ndarray:
    return np.divide(above, below, out=np.full(above.shape, undefined), where=below > 0)

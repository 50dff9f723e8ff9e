"""Metrics, for many weightings of the bags at once: a bootstrap resample is a row of weights."""

from collections.abc import Iterable

import numpy as np

from slidebag.sampling import ratio
from slidebag.targets.base import Outcome


def binary_auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """(B,) for (B, n) weights. Ties count half. NaN where a class has no weight."""
    weights = np.ones((1, len(scores))) if weights is None else weights
    order = np.argsort(scores[~positive])
    ranked, negatives = scores[~positive][order], weights[:, ~positive][:, order]
    below = np.concatenate([np.zeros((len(weights), 1)), negatives.cumsum(axis=1)], axis=1)
    beaten = sum(below[:, np.searchsorted(ranked, scores[positive], side)] for side in ("left", "right")) / 2
    return ratio((beaten * weights[:, positive]).sum(axis=1), weights[:, positive].sum(axis=1) * below[:, -1], np.nan)


def average_precision(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """(B,): the mean over positives of the precision among all that score as high. NaN where a class has no weight."""
    weights = np.ones((1, len(scores))) if weights is None else weights
    order = np.argsort(-scores)
    last = np.searchsorted(-scores[order], -scores[positive], "right") - 1
    right, called = ((each[:, order]).cumsum(axis=1)[:, last] for each in (weights * positive, weights))
    found = ratio((ratio(right, called, 0.0) * weights[:, positive]).sum(axis=1), weights @ positive, np.nan)
    return np.where(weights @ ~positive > 0, found, np.nan)


def auc_within(groups: list[Outcome], classes: Iterable[int]) -> float:
    """The mean over classes of the AUC over pairs from one group. NaN if a class has no such pair."""
    found = []
    for each in classes:
        won = pairs = 0.0
        for labels, probabilities, _ in groups:
            if count := (labels == each).sum() * (labels != each).sum():
                won += count * binary_auc(labels == each, probabilities[:, each])[0]
                pairs += count
        found.append(won / pairs if pairs else np.nan)
    return float(np.mean(found))


def metrics(
    labels: np.ndarray, probabilities: np.ndarray, decided: np.ndarray, weights: np.ndarray, positive: int = -1
) -> np.ndarray:
    """(B, M) in the order of `Classification.metrics`, and NaN where a class that a metric needs is absent.

    The Brier score is a sum over classes, and all others but accuracy are means over classes, each against the rest.
    With two classes, though, sensitivity, specificity, AUPRC and the Brier score are those of the `positive` one.
    A class that is never predicted has precision 0.
    """
    classes = np.arange(probabilities.shape[1])
    is_true, is_decided = labels[:, None] == classes, decided[:, None] == classes
    actual, called, right = weights @ is_true, weights @ is_decided, weights @ (is_true & is_decided)
    scored = classes[1:] if len(classes) == 2 else classes
    auc = np.mean([binary_auc(labels == each, probabilities[:, each], weights) for each in scored], axis=0)
    absent = np.where((actual == 0).any(axis=1), np.nan, 0.0)
    others = actual.sum(axis=1, keepdims=True) - actual
    detected = classes[[positive]] if len(classes) == 2 else classes
    return np.stack(
        [
            auc,
            ratio(2 * right, actual + called, 0.0).mean(axis=1) + absent,
            ratio(right.sum(axis=1), actual.sum(axis=1), np.nan),
            ratio(right, called, 0.0).mean(axis=1) + absent,
            ratio(right, actual, 0.0).mean(axis=1) + absent,
            ratio(right, actual, np.nan)[:, detected].mean(axis=1),
            ratio(others - called + right, others, np.nan)[:, detected].mean(axis=1).clip(0, 1),
            np.mean([average_precision(labels == each, probabilities[:, each], weights) for each in detected], axis=0),
            ratio(weights @ ((probabilities - is_true)[:, detected] ** 2).sum(axis=1), actual.sum(axis=1), np.nan),
        ],
        axis=1,
    )

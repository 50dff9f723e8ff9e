"""Metrics, for many weightings of the bags at once: a bootstrap resample is a row of weights."""

import numpy as np

from slidebag.sampling import ratio
from slidebag.targets.base import Outcome


def metrics(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(B, 3): Pearson's r, Spearman's ρ and the mean absolute error. A constant correlates with nothing: NaN."""
    shares = ratio(weights, weights.sum(axis=1, keepdims=True), np.nan)
    ranks = _ranks(values, weights), _ranks(predicted, weights)
    return np.stack(
        [correlation(values, predicted, shares), correlation(*ranks, shares), shares @ abs(values - predicted)], axis=1
    )


def correlation(first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(B,) for (B, n) weights that each sum to one."""
    x, y = (_centred(each, shares) for each in (first, second))
    spread = np.sqrt((shares * x * x).sum(axis=1) * (shares * y * y).sum(axis=1))
    return ratio((shares * x * y).sum(axis=1), spread, np.nan).clip(-1, 1)


def correlation_within(groups: list[Outcome]) -> float:
    """Of the values and the predictions, each less its group's mean."""
    x, y = (np.concatenate([_centred(each[side], _even(each[side]))[0] for each in groups]) for side in (0, 2))
    return float(correlation(x, y, _even(x))[0])


def _even(values: np.ndarray) -> np.ndarray:
    return np.full((1, len(values)), 1 / len(values))


def _centred(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """First on a value that has weight, so that a constant becomes exactly zero."""
    values = np.broadcast_to(values, shares.shape)
    values = values - np.take_along_axis(values, shares.argmax(axis=1)[:, None], axis=1)
    return values - (shares * values).sum(axis=1, keepdims=True)


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(B, n), as if each bag were there as often as its weight says. Equal values share their mean rank."""
    order = np.argsort(values)
    below = np.pad(weights[:, order].cumsum(axis=1), [(0, 0), (1, 0)])
    left, right = (below[:, np.searchsorted(values[order], values, side)] for side in ("left", "right"))
    return (left + right) / 2

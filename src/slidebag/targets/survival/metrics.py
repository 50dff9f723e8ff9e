"""Harrell's C-index, for many weightings of the patients at once, and the log-rank test. `followed` is (n, 2)."""

import numpy as np

from slidebag.sampling import CROSSED_VARIANCE, ratio
from slidebag.targets.base import Outcome


def c_index(followed: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(B,) for (B, n) weights. NaN where no pair can be compared."""
    won, pairs = concordance(followed, risks, weights)
    return ratio(won, pairs, np.nan)


def c_index_within(groups: list[Outcome]) -> float:
    won, pairs = np.sum(
        [concordance(followed, risks[:, 0], np.ones((1, len(risks)))) for followed, risks, _ in groups], 0
    )
    return float(ratio(won, pairs, np.nan)[0])


def concordance(followed: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, B): the weight of the pairs that are ranked rightly, equal risks counting half, and of all comparable ones.

    An event is compared with every later time, and with those censored at its own. Going back in time, a Fenwick tree
    holds the weight of those patients by risk, so this takes B n log n steps.
    """
    ranks, weights = np.unique(risks, return_inverse=True)[1].tolist(), np.ascontiguousarray(weights.T, float)
    tree, found = np.zeros((len(ranks) + 1, weights.shape[1])), np.zeros((2, weights.shape[1]))

    def below(rank: int) -> np.ndarray:
        nodes = [rank >> bit << bit for bit in range(rank.bit_length()) if rank >> bit & 1]
        return tree[nodes].sum(axis=0)

    order = np.lexsort((followed[:, 1], -followed[:, 0]))
    for alike in np.split(order, 1 + np.flatnonzero(np.diff(followed[order], axis=0).any(axis=1))):
        for patient in alike[followed[alike, 1] == 1]:
            found[0] += weights[patient] * (below(ranks[patient]) + below(ranks[patient] + 1)) / 2
            found[1] += weights[patient] * below(len(ranks))
        for patient in alike:
            node = ranks[patient] + 1
            while node < len(tree):
                tree[node] += weights[patient]
                node += node & -node
    return found


def log_rank(followed: np.ndarray, groups: np.ndarray, crossed: bool) -> float:
    """The two-sided p-value. Where folds train on each other's test patients, its variance is doubled too."""
    from scipy.stats import CensoredData, logrank, norm

    if len(set(groups)) < 2 or not followed[:, 1].any():
        return np.nan
    sides = (
        CensoredData.right_censored(times, events == 0) for times, events in (followed[groups == g].T for g in (0, 1))
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        statistic = logrank(*sides).statistic
    return float(2 * norm.sf(abs(statistic) / np.sqrt(CROSSED_VARIANCE if crossed else 1)))

"""Reading stored tile scores."""

import warnings
from typing import Any

import numpy as np

MARKED = 0.5  # the evidence from which a tile gets any colour


def for_class(scores: np.ndarray, number: Any) -> np.ndarray:
    """(N,) from an aggregator's tile scores, which may be the same for every class."""
    return scores[number] if scores.ndim == 2 else scores


def importance(runs: list[dict[str, np.ndarray]]) -> np.ndarray:
    """Each tile's rank by attention within its slide, from 0 to 1, averaged over runs. Equal scores rank equally.

    Stage 2 never sees the tiles that it did not choose, so they rank 0.
    """
    ranks = []
    for tiles in runs:
        seen = ~np.isnan(tiles["attention"])
        ordered = np.sort(tiles["attention"][seen])
        ranks.append(np.where(seen, np.searchsorted(ordered, tiles["attention"], "right") / len(ordered), 0))
    return np.mean(ranks, axis=0)


def mean_evidence(runs: list[dict[str, np.ndarray]]) -> np.ndarray:
    """(C, N), each tile's over the runs that saw it. NaN if none did, as outside the choice of stage 2 or a cascade."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean([tiles["evidence"] for tiles in runs], axis=0)

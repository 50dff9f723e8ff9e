"""ROC curves and confusion matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from slidebag.targets.base import Outcome
from slidebag.targets.classification.metrics import binary_auc

FALSE_POSITIVE_RATES = np.linspace(0, 1, 501)


def roc_curve(ax: Axes, runs: list[Outcome], classes: Sequence[int], name: str, style: dict[str, Any]) -> None:
    """The mean over runs, and over these classes."""
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color="#BBBBBB", linewidth=0.7)
        ax.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    pairs = [(labels == each, probabilities[:, each]) for labels, probabilities, _ in runs for each in classes]
    if pairs and all(0 < positive.sum() < len(positive) for positive, _ in pairs):
        rates = np.mean([_sensitivity(*pair) for pair in pairs], axis=0)
        auc = np.mean([binary_auc(*pair) for pair in pairs])
        ax.plot([0, *FALSE_POSITIVE_RATES], [0, *rates], label=f"{name}: {auc:.3f}", **style)
    else:
        ax.plot([], [], label=f"{name}: N/A", **style)


def confusion_matrix(ax: Axes, runs: list[Outcome], classes: Sequence[str], seeds: int) -> None:
    counts = np.zeros((len(classes),) * 2)
    for labels, _, decided in runs:
        np.add.at(counts, (labels, decided), 1 / seeds)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= 10 else ():
        ink = "white" if shares[row, column] > 0.6 else "black"
        ax.text(column, row, f"{count:.1f}", ha="center", va="center", color=ink)
    ax.set_xticks(range(len(classes)), classes, rotation=30, ha="right")
    ax.set_yticks(range(len(classes)), classes)
    ax.set(xlabel="Predicted", ylabel="Label", title="Test slides, mean over seeds")


def _sensitivity(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    cuts = np.append(np.inf, np.unique(scores)[::-1])
    false, true = (1 - np.searchsorted(np.sort(scores[side]), cuts) / side.sum() for side in (~positive, positive))
    return np.interp(FALSE_POSITIVE_RATES + 1e-9, false, true)

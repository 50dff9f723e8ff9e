"""ROC, precision-recall and reliability curves, and confusion matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from slidebag.targets.base import Outcome
from slidebag.targets.classification.metrics import average_precision, binary_auc

RATES = np.linspace(0, 1, 501)
GUIDE: dict[str, Any] = {"color": "#BBBBBB", "linewidth": 0.7}
Pairs = list[tuple[np.ndarray, np.ndarray]]  # for a run and a class: which bags have it, and their probabilities


def roc_curve(ax: Axes, runs: list[Outcome], classes: Sequence[int], label: str, **style: Any) -> None:
    """The mean over runs, and over these classes."""
    if not ax.lines:
        ax.plot([0, 1], [0, 1], **GUIDE)
        ax.set(xlabel="1 − specificity", ylabel="Sensitivity", aspect="equal")
    if pairs := _pairs(runs, classes):
        rates = np.mean([_sensitivity(*pair) for pair in pairs], axis=0)
        auc = np.mean([binary_auc(*pair) for pair in pairs])
        ax.plot([0, *RATES], [0, *rates], label=f"{label}: AUC {auc:.3f}", **style)
    else:
        ax.plot([], [], label=f"{label}: N/A", **style)
    ax.legend(loc="lower right")


def precision_recall(ax: Axes, runs: list[Outcome], classes: Sequence[int], label: str, **style: Any) -> None:
    """The mean over runs and classes of the steps whose area is the AUPRC. The grey line is what guessing gets."""
    ax.set(xlabel="Recall", ylabel="Precision", xlim=(-0.05, 1.05), ylim=(-0.05, 1.05), aspect="equal")
    if pairs := _pairs(runs, classes):
        ax.axhline(np.mean([positive.mean() for positive, _ in pairs]).item(), **GUIDE)
        area = np.mean([average_precision(*pair) for pair in pairs])
        ax.plot(RATES, np.mean([_precision(*pair) for pair in pairs], 0), label=f"{label}: AUPRC {area:.3f}", **style)
    else:
        ax.plot([], [], label=f"{label}: N/A", **style)
    ax.legend(loc="lower left")


def reliability(ax: Axes, runs: list[Outcome], classes: Sequence[int], label: str, **style: Any) -> None:
    """All runs' probabilities of these classes, in ten ranges or, if few, five. A dot's area is its share of them."""
    if not ax.lines:
        ax.plot([0, 1], [0, 1], **GUIDE)
        ax.set(xlabel="Predicted probability", ylabel="Observed share", aspect="equal")
    if pairs := _pairs(runs, classes):
        positive, scores = map(np.concatenate, zip(*pairs, strict=True))
        most = 10 if len(scores) >= 500 else 5
        _, bins, counts = np.unique(np.minimum(scores * most // 1, most - 1), return_inverse=True, return_counts=True)
        predicted, observed = (np.bincount(bins, each) / counts for each in (scores, positive))
        ax.plot(predicted, observed, label=label, linewidth=1, **style)
        ax.scatter(predicted, observed, 4 + 150 * counts / counts.sum(), style["color"], linewidths=0)
    else:
        ax.plot([], [], label=f"{label}: N/A", **style)
    ax.legend(loc="upper left")


CURVES = {"roc": roc_curve, "precision_recall": precision_recall, "reliability": reliability}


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
    ax.set(xlabel="Predicted", ylabel="Label", title="Test set, mean over seeds")


def _sensitivity(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    cuts = np.append(np.inf, np.unique(scores)[::-1])
    false, true = (1 - np.searchsorted(np.sort(scores[side]), cuts) / side.sum() for side in (~positive, positive))
    return np.interp(RATES + 1e-9, false, true)


def _precision(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    cuts = np.sort(scores[positive])[::-1]
    right, called = (len(each) - np.searchsorted(np.sort(each), cuts) for each in (scores[positive], scores))
    return (right / called)[np.ceil(RATES * len(cuts) - 1e-9).astype(int).clip(1) - 1]


def _pairs(runs: list[Outcome], classes: Sequence[int]) -> Pairs:
    """None if a class is absent."""
    pairs = [(labels == each, probabilities[:, each]) for labels, probabilities, _ in runs for each in classes]
    return pairs if all(0 < positive.sum() < len(positive) for positive, _ in pairs) else []

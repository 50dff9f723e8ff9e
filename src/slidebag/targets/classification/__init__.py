"""One of several classes for each bag."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.naming.spelling import folded, simplified, value_key
from slidebag.targets.base import Outcome, Target

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes

    from slidebag.mil.contract import Objective

MOST_CLASSES = 100
NEGATIVE_NAMES = ("normal", "negative", "neg", "benign", "healthy", "control", "wt", "wild", "wildtype", "no", "none")
NEGATIVE_PREFIXES = ("non", "not", "no ", "no_", "no-")


class Classification(Target):
    name = "classification"
    is_default = True
    losses = ("ce", "bce")
    metrics = ("auc", "f1", "accuracy", "precision", "recall", "sensitivity", "specificity")
    headings = {"auc": "AUC", "accuracy": "Accuracy", "sensitivity": "Sensitivity", "specificity": "Specificity"}
    headings |= {"f1": "Macro F1", "precision": "Macro precision", "recall": "Macro recall"}

    @classmethod
    def parse(cls, labels: Iterable[str], order: Sequence[str] | None, where: str, sheet: Path | None) -> Self:
        """The last class is the positive one, unless only the alphabet has put `normal` after `metastasis`."""
        spelt = {value_key(label): label for label in dict.fromkeys(labels)}
        keys = [value_key(name) for name in order or sorted(spelt.values(), key=folded)]
        if sorted(keys) != sorted(spelt):
            raise SlidebagError(
                f"{where}.classes must list each of the sheet's labels once: {listing(spelt.values())}."
            )
        if not 2 <= len(keys) <= MOST_CLASSES:
            raise SlidebagError(
                f"{sheet} has {len(keys)} different labels ({listing(spelt.values(), 5)}), but training takes 2 to "
                f"{MOST_CLASSES} classes. Check the label column."
            )
        classes = tuple(spelt[key] for key in keys)
        swapped = not order and len(classes) == 2 and _is_negative(classes[1]) and not _is_negative(classes[0])
        return cls(classes=classes, positive=0 if swapped else len(classes) - 1)

    def values(self, labels: Sequence[str], where: str) -> list[int]:
        positions = {value_key(name): number for number, name in enumerate(self.classes)}
        numbers = {label: positions.get(value_key(label), -1) for label in sorted(set(labels))}
        raise_all(
            f"{unknown('label', label, self.classes)} Map it to one of {where}'s classes with `relabel`."
            for label, number in numbers.items()
            if number < 0
        )
        return [numbers[label] for label in labels]

    def stratum(self, label: str) -> str:
        return label

    @property
    def negative(self) -> int | None:
        named = [number for number, name in enumerate(self.classes) if _is_negative(name)]
        return named[0] if len(named) == 1 else None

    @staticmethod
    def objective(loss: str) -> "Objective":
        from slidebag.targets.classification.objectives import Sigmoids, Softmax

        return Softmax() if loss == "ce" else Sigmoids()

    def is_thresholded(self, decision: str) -> bool:
        return decision == "youden" and len(self.classes) == 2

    def fit_threshold(self, labels: "np.ndarray", predictions: "np.ndarray") -> float:
        from slidebag.targets.classification.metrics import youden_threshold

        return youden_threshold(labels, predictions[:, 1])

    def decide(self, predictions: "np.ndarray", threshold: float | None) -> "np.ndarray":
        """The likeliest class or, with a threshold, the second class wherever its probability reaches that."""
        return predictions.argmax(axis=1) if threshold is None else (predictions[:, 1] >= threshold).astype(int)

    def score(self, outcome: Outcome, weights: "np.ndarray") -> "np.ndarray":
        from slidebag.targets.classification.metrics import metrics

        return metrics(*outcome, weights, self.positive)

    def support(self, labels: "np.ndarray", patients: "np.ndarray") -> list[tuple[int, float]]:
        """Most metrics rest on the rarest class."""
        counts = [len(set(patients[labels == each])) for each in range(len(self.classes))]
        support = dict.fromkeys(self.metrics, (min(counts), 2 / len(counts))) | {"accuracy": (len(set(patients)), 1.0)}
        if len(counts) == 2:
            support |= {"sensitivity": (counts[self.positive], 1.0), "specificity": (counts[self.positive - 1], 1.0)}
        return list(support.values())

    def plot_curve(self, ax: "Axes", runs: list[Outcome], name: str, **style: Any) -> None:
        from slidebag.targets.classification.plots import roc_curve

        roc_curve(ax, runs, [self.positive] if len(self.classes) == 2 else range(len(self.classes)), name, style)

    def plot_errors(self, ax: "Axes", runs: list[Outcome], seeds: int) -> None:
        from slidebag.targets.classification.plots import confusion_matrix

        confusion_matrix(ax, runs, self.classes, seeds)


def _is_negative(name: str) -> bool:
    return simplified(name) in NEGATIVE_NAMES or name.casefold().startswith(NEGATIVE_PREFIXES) or name == "-"

"""One of several classes for each bag."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.naming.numbers import Column, is_number
from slidebag.naming.spelling import commonest_spellings, folded, simplified, value_key
from slidebag.targets.base import Outcome, Target
from slidebag.targets.rules import LEVELLED, Policy, Rule

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes

    from slidebag.mil.contract import Objective

MOST_CLASSES = 100
MOST_GRADES = 12  # different numbers that still look like classes
NEGATIVE_NAMES = ("normal", "negative", "neg", "benign", "healthy", "control", "wt", "wild", "wildtype", "no", "none")
NEGATIVE_PREFIXES = ("non", "not", "no ", "no_", "no-")


class Classification(Target):
    name = "classification"
    is_default = True
    has_classes = True
    losses = ("ce", "bce")
    metrics = ("auc", "f1", "accuracy", "precision", "recall", "sensitivity", "specificity", "auprc", "brier")
    headings = {"auc": "AUC", "accuracy": "Accuracy", "sensitivity": "Sensitivity", "specificity": "Specificity"}
    headings |= {"f1": "Macro F1", "precision": "Macro precision", "recall": "Macro recall"}
    headings |= {"auprc": "AUPRC", "brier": "Brier score"}
    meaning = (
        "AUC is the chance that a slide of a class scores higher for it than a slide that is not: 0.5 is guessing and "
        "1 is perfect."
    )
    plots = {"roc": "ROC curves", "precision_recall": "Precision and recall", "reliability": "Reliability"}

    column: str | None = None

    @property
    def columns(self) -> dict[str, str | None]:
        return {"label": self.column}

    def labels(self, columns: dict[str, Column]) -> list[str]:
        spelling = commonest_spellings(columns["label"].cells, value_key)
        return [spelling[cell] for cell in columns["label"].cells]

    def parse(self, labels: Sequence[str], order: Sequence[str] | None, where: str, sheet: Path | None) -> Self:
        """The last class is the positive one, unless only the alphabet has put `normal` after `metastasis`."""
        spelt = {value_key(label): label for label in dict.fromkeys(labels)}
        keys = [value_key(name) for name in order or sorted(spelt.values(), key=folded)]
        if sorted(keys) != sorted(spelt):
            raise SlidebagError(
                f"{where}.classes must list each of the sheet's labels once: {listing(spelt.values())}."
            )
        classes = tuple(spelt[key] for key in keys)
        swapped = not order and len(classes) == 2 and _is_negative(classes[1]) and not _is_negative(classes[0])
        found = type(self)(column=self.column, classes=classes, positive=0 if swapped else len(classes) - 1)
        if not 2 <= len(classes) <= MOST_CLASSES:
            raise SlidebagError(
                f"{sheet} has {len(classes)} different labels ({listing(spelt.values(), 5)}), but training takes 2 to "
                f"{MOST_CLASSES} classes. {found.advice or 'Check the label column.'}"
            )
        return found

    @property
    def advice(self) -> str | None:
        if len(self.classes) <= MOST_GRADES or not all(map(is_number, self.classes)):
            return None
        return (
            f"The labels are {len(self.classes)} different numbers, and each counts as a class. To predict the number, "
            f"give the cohort `target: {{kind: regression, column: {self.column or '<its header>'}}}`."
        )

    def values(self, labels: Sequence[str], where: str) -> list[int]:
        positions = {value_key(name): number for number, name in enumerate(self.classes)}
        numbers = {label: positions.get(value_key(label), -1) for label in sorted(set(labels))}
        raise_all(
            f"{unknown('label', label, self.classes)} Map it to one of {where}'s classes with `relabel`."
            for label, number in numbers.items()
            if number < 0
        )
        return [numbers[label] for label in labels]

    def strata(self, labels: Sequence[str]) -> dict[str, str]:
        return {label: label for label in labels}

    def lacks(self, labels: Sequence[str]) -> str | None:
        if not (absent := set(self.classes) - set(labels)):
            return None
        return (
            f"no slide labelled {listing(sorted(absent))}. Every part needs every class: add patients, use fewer "
            "folds, or merge or drop the class with `relabel`."
        )

    @property
    def negative(self) -> int | None:
        named = [number for number, name in enumerate(self.classes) if _is_negative(name)]
        return named[0] if len(named) == 1 else None

    @staticmethod
    def objective(options: dict[str, Any]) -> Objective:
        from slidebag.targets.classification.objectives import Sigmoids, Softmax

        return Softmax() if options["loss"] == "ce" else Sigmoids()

    def policy(self, asked: Policy, where: str) -> Policy | None:
        if len(self.classes) > 2 and asked.aim in LEVELLED:
            raise SlidebagError(
                f"{where} has {len(self.classes)} classes, but `decision: {asked.decision}` takes two. Merge classes "
                "with `relabel`, or remove it."
            )
        applied = asked if len(self.classes) == 2 else Policy(calibrate=asked.calibrate)
        return None if applied == Policy() else applied

    def fit_rule(self, policy: Policy, taught: np.ndarray, predictions: np.ndarray) -> Rule:
        from slidebag.targets.classification.decisions import fit_rule

        return fit_rule(policy, taught, predictions, self.positive % len(self.classes))

    def adjust(self, predictions: np.ndarray, rule: Rule) -> np.ndarray:
        from slidebag.targets.classification.decisions import calibrated

        return calibrated(predictions, rule)

    def decide(self, adjusted: np.ndarray, rule: Rule) -> np.ndarray:
        if rule.threshold is None:
            return adjusted.argmax(axis=1)
        return ((adjusted[:, rule.output] >= rule.threshold) == bool(rule.output)).astype(int)

    def known(self, values: np.ndarray) -> dict[str, Any]:
        return {"label": [self.classes[number] for number in values]}

    def predicted(self, predictions: np.ndarray, calls: np.ndarray) -> dict[str, Any]:
        chances = {f"p_{name}": predictions[:, number] for number, name in enumerate(self.classes)}
        return {"prediction": [self.classes[number] for number in calls]} | chances

    def say(self, prediction: np.ndarray, call: Any) -> str:
        return f"{self.classes[call]} ({prediction[call]:.3f})"

    def score(self, outcome: Outcome, weights: np.ndarray) -> np.ndarray:
        from slidebag.targets.classification.metrics import metrics

        return metrics(*outcome, weights, self.positive)

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [(0, 2 if name == "brier" and len(self.classes) > 2 else 1) for name in self.metrics]

    def support(self, values: np.ndarray, patients: np.ndarray) -> list[tuple[int, float]]:
        """Most metrics rest on the rarest class."""
        counts = [len(set(patients[values == each])) for each in range(len(self.classes))]
        support = dict.fromkeys(self.metrics, (min(counts), 2 / len(counts)))
        support |= dict.fromkeys(("accuracy", "brier"), (len(set(patients)), 1.0))
        support["auprc"] = min(counts), 4 / len(counts)  # a negative at the top lowers every positive's precision
        if len(counts) == 2:
            support |= {"sensitivity": (counts[self.positive], 1.0), "specificity": (counts[self.positive - 1], 1.0)}
        return list(support.values())

    def scarcity(self, patients: int) -> str:
        few = f"only {patients} test patient{'s' * (patients > 1)}"
        return f"a class has {few if patients else 'no test slide'}"

    def facts(self, runs: list[Outcome], pooled: Outcome | None, crossed: bool) -> dict[str, Any]:
        return {
            "positive_class": self.classes[self.positive] if len(self.classes) == 2 else "",
            "one_class_runs": sum(len(set(calls)) == 1 < len(set(values)) for values, _, calls in runs),
        }

    def against_rest(self, number: int) -> Target:
        return Classification(classes=("", self.classes[number]))

    def within(self, groups: list[Outcome]) -> float:
        from slidebag.targets.classification.metrics import auc_within

        return auc_within(groups, range(len(self.classes) == 2, len(self.classes)))

    def guess(self, taught: list[Any]) -> np.ndarray:
        import numpy as np

        return np.bincount(taught, minlength=len(self.classes)) / len(taught)

    def mistake(self, value: Any, predictions: np.ndarray, calls: np.ndarray) -> tuple[float, str] | None:
        """By how many runs are wrong, and then by probability: a threshold may lie far from 0.5."""
        chance, wrong = predictions[:, value].mean(), (calls != value).sum()
        words = f"is {self.classes[value]}, which got a probability of {chance:.2f}."
        return (wrong - chance, f"{words} Wrong in {wrong} of {len(calls)} runs.") if wrong else None

    @classmethod
    def caption(cls, targets: Sequence[Any]) -> list[str]:
        sentences = ["Macro: the mean over classes."]
        if found := dict.fromkeys(f"'{each.classes[each.positive]}'" for each in targets if len(each.classes) == 2):
            sentences.append(f"Sensitivity, specificity and AUPRC are for detecting {' or '.join(found)}.")
        if any(len(each.classes) > 2 for each in targets):
            sentences.append(
                "With over two classes, AUC, sensitivity, specificity and AUPRC are means over classes too, and the "
                "Brier score is a sum over them."
            )
        return [*sentences, "N/A: diverged, or a class is absent."]

    def plot(self, kind: str, ax: Axes, runs: list[Outcome], pooled: Outcome, crossed: bool, **style: Any) -> None:
        from slidebag.targets.classification.plots import CURVES

        CURVES[kind](ax, runs, [self.positive % 2] if len(self.classes) == 2 else range(len(self.classes)), **style)

    def plot_errors(self, ax: Axes, runs: list[Outcome], seeds: int) -> None:
        from slidebag.targets.classification.plots import confusion_matrix

        confusion_matrix(ax, runs, self.classes, seeds)


def _is_negative(name: str) -> bool:
    return simplified(name) in NEGATIVE_NAMES or name.casefold().startswith(NEGATIVE_PREFIXES) or name == "-"

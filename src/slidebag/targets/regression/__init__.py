"""A number for each bag."""

from collections.abc import Sequence
from math import inf
from pathlib import Path
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any, Self

from slidebag.errors import SlidebagError
from slidebag.naming.numbers import Column, numbers_in
from slidebag.store.specs import Choice
from slidebag.targets.base import Outcome, Target
from slidebag.targets.quantiles import quantile_ranges
from slidebag.targets.rules import Rule

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes

    from slidebag.mil.contract import Objective


class Regression(Target):
    name = "regression"
    losses = ("mse",)
    # Bags differ far less than tiles do. A classifier at the usual rate lags, and attention overfits in its place.
    training = {"loss": "mse", "balanced": False, "epochs": 20, "averaged": True, "classifier_rate": 10}
    metrics = ("pearson", "spearman", "mae")
    headings = {"pearson": "Pearson r", "spearman": "Spearman ρ", "mae": "MAE"}
    meaning = "Pearson r is 0 for guessing, and 1 if the predictions rise with the true values along a straight line."
    plots = {"scatter": "Predicted against true values"}

    column: str | None = None

    @property
    def columns(self) -> dict[str, str | None]:
        return {"label": self.column}

    def labels(self, columns: dict[str, Column]) -> list[str]:
        return [f"{number + 0:.15g}" for number in numbers_in(columns["label"])]

    def parse(self, labels: Sequence[str], order: Sequence[str] | None, where: str, sheet: Path | None) -> Self:
        if len(set(labels)) < 2:
            raise SlidebagError(f"{sheet}: every {self.column or 'label'} is {labels[0]}. Check that column.")
        return self

    def values(self, labels: Sequence[str], where: str) -> list[float]:
        return list(map(float, labels))

    def strata(self, labels: Sequence[str]) -> dict[str, str]:
        names = quantile_ranges(list(map(float, labels)), 4)
        return {label: names[float(label)] for label in labels}

    def lacks(self, labels: Sequence[str]) -> str | None:
        return None if len(set(labels)) > 1 else "no two different values. Add patients, or use fewer folds."

    def taught(self, values: list[float], training: list[float]) -> list[float]:
        centre, spread = fmean(training), pstdev(training)
        return [(value - centre) / spread for value in values]

    def in_training(self, loss: str, training: list[float]) -> Choice:
        return self.chosen_with(outputs=1, loss=loss, centre=fmean(training), spread=pstdev(training))

    @staticmethod
    def objective(options: dict[str, Any]) -> Objective:
        from slidebag.targets.regression.objectives import SquaredError

        return SquaredError(options["centre"], options["spread"])

    def decide(self, adjusted: np.ndarray, rule: Rule) -> np.ndarray:
        return adjusted[:, 0]

    def known(self, values: np.ndarray) -> dict[str, Any]:
        return {"label": values}

    def predicted(self, predictions: np.ndarray, calls: np.ndarray) -> dict[str, Any]:
        return {"prediction": calls}

    def say(self, prediction: np.ndarray, call: Any) -> str:
        return f"{call:.4g}"

    def score(self, outcome: Outcome, weights: np.ndarray) -> np.ndarray:
        from slidebag.targets.regression.metrics import metrics

        return metrics(outcome[0], outcome[1][:, 0], weights)

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [(-1, 1), (-1, 1), (0, inf)]

    def support(self, values: np.ndarray, patients: np.ndarray) -> list[tuple[int, float]]:
        """A few patients far out decide Pearson's r and the MAE, and the bootstrap cannot see those that it lacks."""
        return [(len(set(patients)), reach) for reach in (2.5, 1.0, 4.0)]

    def scarcity(self, patients: int) -> str:
        return f"there {'are' if patients > 1 else 'is'} only {patients} test patient{'s' * (patients > 1)}"

    def within(self, groups: list[Outcome]) -> float:
        from slidebag.targets.regression.metrics import correlation_within

        return correlation_within(groups)

    def guess(self, taught: list[float]) -> np.ndarray:
        import numpy as np

        return np.array([fmean(taught)])

    def mistake(self, value: Any, predictions: np.ndarray, calls: np.ndarray) -> tuple[float, str] | None:
        return abs(calls.mean() - value), f"has the value {value:.4g}, and got {calls.mean():.4g}."

    @classmethod
    def caption(cls, targets: Sequence[Any]) -> list[str]:
        return ["MAE: the mean absolute error, in the column's own unit.", "N/A: diverged, or all values are equal."]

    def plot(self, kind: str, ax: Axes, runs: list[Outcome], pooled: Outcome, crossed: bool, **style: Any) -> None:
        from slidebag.targets.regression.plots import scatter

        scatter(ax, pooled, self.column or "label")

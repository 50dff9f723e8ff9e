"""What a kind of target declares. n bags, C outputs, B weightings of the bags and M metrics."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from slidebag.components import Component, Registry
from slidebag.store.specs import Choice

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes

    from slidebag.mil.contract import Objective

Outcome = tuple["np.ndarray", "np.ndarray", "np.ndarray"]  # a run's (n,) labels, (n, C) predictions and (n,) calls


class Target(Component):
    """Its fields are what it has read from a cohort."""

    losses: ClassVar[tuple[str, ...]]  # what the setting `loss` may be
    metrics: ClassVar[tuple[str, ...]]  # the first is the one that rows are compared by
    headings: ClassVar[dict[str, str]]  # of the metrics, in the order in which tables show them

    classes: tuple[str, ...]  # a name for each output
    positive: int = -1  # the output that matters most

    @classmethod
    def parse(cls, labels: Iterable[str], order: Sequence[str] | None, where: str, sheet: Path | None) -> Self:
        """From a cohort's cells, and its `classes` setting."""
        raise NotImplementedError

    def values(self, labels: Sequence[str], where: str) -> list[int]:
        """What training and metrics take for these cells, which may be another cohort's."""
        raise NotImplementedError

    def stratum(self, label: str) -> str:
        """Splits give each part its share of each stratum."""
        raise NotImplementedError

    @property
    def negative(self) -> int | None:
        """The output whose name says that its slides show nothing, if there is one."""
        return None

    def in_training(self, loss: str) -> Choice:
        """As much of it as changes a run."""
        return self.chosen_with(outputs=len(self.classes), loss=loss)

    @staticmethod
    def objective(loss: str) -> "Objective":
        raise NotImplementedError

    def is_thresholded(self, decision: str) -> bool:
        raise NotImplementedError

    def fit_threshold(self, labels: "np.ndarray", predictions: "np.ndarray") -> float:
        raise NotImplementedError

    def decide(self, predictions: "np.ndarray", threshold: float | None) -> "np.ndarray":
        """The calls of tables and of exported models alike."""
        raise NotImplementedError

    def score(self, outcome: Outcome, weights: "np.ndarray") -> "np.ndarray":
        """(B, M) for (B, n) weights."""
        raise NotImplementedError

    def support(self, labels: "np.ndarray", patients: "np.ndarray") -> list[tuple[int, float]]:
        """For each metric: the patients that it rests on, and how far they can move it between them."""
        raise NotImplementedError

    def plot_curve(self, ax: "Axes", runs: list[Outcome], name: str, **style: Any) -> None:
        """One row of a table, as a line."""
        raise NotImplementedError

    def plot_errors(self, ax: "Axes", runs: list[Outcome], seeds: int) -> None:
        raise NotImplementedError


TARGETS = Registry("target", Target, "slidebag.targets")

"""What a kind of target declares. n bags, C outputs, B weightings of the bags and M metrics.

A bag's target has three forms. Its label is text, as a cohort lists it. Its value is what metrics take. And what a run
is taught is that value on a scale which the run's training bags set.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from slidebag.components import Component, Registry
from slidebag.errors import SlidebagError
from slidebag.naming.numbers import Column
from slidebag.store.specs import Choice
from slidebag.targets.rules import Policy, Rule

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes

    from slidebag.mil.contract import Objective

Unit = Literal["slide", "patient"]
Outcome = tuple["np.ndarray", "np.ndarray", "np.ndarray"]  # a run's n values, (n, C) predictions and (n,) calls


class Target(Component):
    """Its fields are the keys of a cohort's `target` and, in those below, what it has read from that cohort."""

    losses: ClassVar[tuple[str, ...]]  # what the setting `loss` may be
    training: ClassVar[dict[str, Any]] = {}  # its defaults, in place of the aggregator's
    has_classes: ClassVar[bool] = False
    unit: ClassVar[Unit | None] = None  # if it allows only one
    ruled_by: ClassVar[Literal["train", "val"]] = "val"  # the part on whose predictions its Rule is fitted
    metrics: ClassVar[tuple[str, ...]]  # the first is the one that rows are compared by
    headings: ClassVar[dict[str, str]]  # of the metrics, in the order in which tables show them
    meaning: ClassVar[str]  # of the first metric
    higher: ClassVar[str] = "a higher value"  # what a single output rises with
    shown_facts: ClassVar[dict[str, tuple[str, str]]] = {}  # the heading and format of those that tables show
    plots: ClassVar[dict[str, str]]  # its kinds of figure, and their titles; every table brings the first

    classes: tuple[str, ...] = ()  # a name for each output, if it has classes
    positive: int = -1  # the output that matters most

    # From a sheet to splits

    @property
    def columns(self) -> dict[str, str | None]:
        """The header of each column that it reads. `relabel` maps the one called `label`, which None finds by name."""
        raise NotImplementedError

    def labels(self, columns: dict[str, Column]) -> list[str]:
        """One for each row. No cell is empty."""
        raise NotImplementedError

    def parse(self, labels: Sequence[str], order: Sequence[str] | None, where: str, sheet: Path | None) -> Self:
        """With what a whole cohort's labels, and its `classes` setting, tell."""
        return self

    @property
    def advice(self) -> str | None:
        """If the labels look like another kind of target."""
        return None

    def values(self, labels: Sequence[str], where: str) -> list[Any]:
        """For these labels, which may be another cohort's."""
        raise NotImplementedError

    def strata(self, labels: Sequence[str]) -> dict[str, str]:
        """By label. Splits give each part its share of each stratum."""
        raise NotImplementedError

    def lacks(self, labels: Sequence[str]) -> str | None:
        """What keeps bags with these labels from being a part of a split, and the remedy."""
        raise NotImplementedError

    # Training

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def negative(self) -> int | None:
        """The output whose name says that its slides show nothing, if there is one."""
        return None

    def taught(self, values: list[Any], training: list[Any]) -> list[Any]:
        """What the loss takes for these values, in a run that trains on those of `training`."""
        return values

    def in_training(self, loss: str, training: list[Any]) -> Choice:
        """As much of it as changes a run."""
        return self.chosen_with(outputs=self.outputs, loss=loss)

    @staticmethod
    def objective(options: dict[str, Any]) -> Objective:
        """From those of `in_training`."""
        raise NotImplementedError

    # From predictions to calls, in tables and in exported models alike

    def policy(self, asked: Policy, where: str) -> Policy | None:
        """As much of it as applies. None if there is then no Rule to fit."""
        if asked != Policy():
            raise SlidebagError(f"{where} has a {self.name} target, but `decision` and `calibrate` need classes.")
        return None

    def fit_rule(self, policy: Policy, taught: np.ndarray, predictions: np.ndarray) -> Rule:
        raise NotImplementedError

    def adjust(self, predictions: np.ndarray, rule: Rule) -> np.ndarray:
        return predictions

    def decide(self, adjusted: np.ndarray, rule: Rule) -> np.ndarray:
        raise NotImplementedError

    def known(self, values: np.ndarray) -> dict[str, Any]:
        """The columns that state n bags' targets."""
        raise NotImplementedError

    def predicted(self, predictions: np.ndarray, calls: np.ndarray) -> dict[str, Any]:
        """The columns that state their predictions. The first is `prediction`."""
        raise NotImplementedError

    def say(self, prediction: np.ndarray, call: Any) -> str:
        """One bag's, in a few words."""
        raise NotImplementedError

    def shown(self, call: Any) -> int:
        """The output whose tile scores are drawn for a bag with this call."""
        return int(call) if self.outputs > 2 else self.positive

    def evidence_for(self, output: int) -> str:
        return f"Evidence for {self.classes[output] if self.classes else self.higher}"

    # Evaluation

    @property
    def heading(self) -> str:
        return self.headings[self.metrics[0]]

    def score(self, outcome: Outcome, weights: np.ndarray) -> np.ndarray:
        """(B, M) for (B, n) weights."""
        raise NotImplementedError

    @property
    def ranges(self) -> list[tuple[float, float]]:
        """The least and the most that each metric can be."""
        return [(0, 1)] * len(self.metrics)

    def support(self, values: np.ndarray, patients: np.ndarray) -> list[tuple[int, float]]:
        """For each metric: the patients that it rests on, and the share of its range that they can move it by."""
        raise NotImplementedError

    def scarcity(self, patients: int) -> str:
        """That the first metric rests on only so many."""
        raise NotImplementedError

    def facts(self, runs: list[Outcome], pooled: Outcome | None, crossed: bool) -> dict[str, Any]:
        """Further columns of a row. `pooled` has each bag once, and `crossed` runs train on each other's test bags."""
        return {}

    def against_rest(self, number: int) -> Target:
        """Of two classes: all its others, and this one."""
        raise NotImplementedError

    def within(self, groups: list[Outcome]) -> float:
        """The first metric, if no bag is compared with one of another group."""
        raise NotImplementedError

    def guess(self, taught: list[Any]) -> np.ndarray:
        """(C,): the prediction for a bag of which nothing is known but that it is like these."""
        raise NotImplementedError

    def mistake(self, value: Any, predictions: np.ndarray, calls: np.ndarray) -> tuple[float, str] | None:
        """From each run's answer for one bag: how bad they are, and what to say of it. None if all are right."""
        raise NotImplementedError

    @classmethod
    def caption(cls, targets: Sequence[Any]) -> list[str]:
        """What a reader of a table with these targets must know."""
        raise NotImplementedError

    def plot(self, kind: str, ax: Axes, runs: list[Outcome], pooled: Outcome, crossed: bool, **style: Any) -> None:
        """One row of a table. With classes it is a line, so that rows can share a panel."""
        raise NotImplementedError

    def plot_errors(self, ax: Axes, runs: list[Outcome], seeds: int) -> None:
        """If it has classes."""
        raise NotImplementedError


TARGETS = Registry("target", Target, "slidebag.targets")

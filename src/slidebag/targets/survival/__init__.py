"""The time to an event, which for some patients has not come yet. A label is that time, with a `+` if it has not."""

from collections.abc import Sequence
from math import log
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from slidebag.errors import SlidebagError
from slidebag.naming.numbers import Column, numbers_in
from slidebag.naming.spelling import folded
from slidebag.targets.base import Outcome, Target
from slidebag.targets.quantiles import quantile_ranges
from slidebag.targets.rules import Policy, Rule
from slidebag.targets.survival.events import Followed, cumulative_hazard, events_in

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes

    from slidebag.mil.contract import Objective

GROUPS = ("low", "high")


class Survival(Target):
    name = "survival"
    unit, ruled_by = "patient", "train"
    losses = ("hazard",)
    training = {"loss": "hazard", "balanced": False, "epochs": 20, "slides_per_step": 4, "averaged": True}
    higher = "a higher risk"
    metrics = ("c_index",)
    headings = {"c_index": "C-index"}
    meaning = (
        "The C-index is the chance that, of two patients, the one whose event comes first has the higher risk: 0.5 is "
        "guessing and 1 is perfect."
    )
    shown_facts = {"events": ("Events", ".0f"), "logrank_p": ("Log-rank p", ".2g")}
    plots = {"kaplan_meier": "Kaplan-Meier curves"}

    time: str
    event: str | None = None  # a column in which 1 means that the event was seen
    censored: str | None = None  # or one in which 1 means that it was not

    @model_validator(mode="after")
    def _one_status(self) -> Self:
        if (self.event is None) == (self.censored is None):
            raise ValueError(
                "name one column: `event` if 1 means that the event was seen, or `censored` if it was not."
            )
        if folded(self.time) == folded(self.event or self.censored or ""):
            raise ValueError(f"'{self.time}' cannot hold both the time and the event. Name two columns.")
        return self

    @property
    def columns(self) -> dict[str, str | None]:
        return {"time": self.time, "label": self.event or self.censored}

    def labels(self, columns: dict[str, Column]) -> list[str]:
        times = numbers_in(columns["time"])
        columns["time"].refuse(
            [row for row, time in enumerate(times) if time < 0],
            "negative",
            "Correct the time, or leave the cell empty and set `missing: exclude`.",
        )
        events = events_in(columns["label"], is_censoring=self.censored is not None)
        return [f"{time + 0:.15g}{'' if event else '+'}" for time, event in zip(times, events, strict=True)]

    def parse(self, labels: Sequence[str], order: Sequence[str] | None, where: str, sheet: Path | None) -> Self:
        if self.lacks(labels):
            raise SlidebagError(
                f"{sheet}: by the column '{self.columns['label']}', no patient has had the event, so there is nothing "
                f"to learn or to score. Check that column, and {where}.target."
            )
        return self

    def values(self, labels: Sequence[str], where: str) -> list[Followed]:
        return [(float(label.removesuffix("+")), int(not label.endswith("+"))) for label in labels]

    def strata(self, labels: Sequence[str]) -> dict[str, str]:
        values = self.values(labels, "")
        ranges = [quantile_ranges([time for time, event in values if event == side], 2) for side in (0, 1)]
        return {
            label: f"{('censored', 'event')[event]}, {ranges[event][time]}"
            for label, (time, event) in zip(labels, values, strict=True)
        }

    def lacks(self, labels: Sequence[str]) -> str | None:
        if all(label.endswith("+") for label in labels):
            return "no event. Every part needs one: add patients, or use fewer folds."
        return None

    def taught(self, values: list[Followed], training: list[Followed]) -> list[Followed]:
        hazards = cumulative_hazard(training, [time for time, _ in values])
        return [(hazard, event) for hazard, (_, event) in zip(hazards, values, strict=True)]

    @staticmethod
    def objective(options: dict[str, Any]) -> Objective:
        from slidebag.targets.survival.objectives import ProportionalHazards

        return ProportionalHazards()

    def policy(self, asked: Policy, where: str) -> Policy | None:
        """The cut between risk groups is always fitted."""
        super().policy(asked, where)
        return asked

    def fit_rule(self, policy: Policy, taught: np.ndarray, predictions: np.ndarray) -> Rule:
        return Rule(shift=(-median(predictions[:, 0].tolist()),))

    def adjust(self, predictions: np.ndarray, rule: Rule) -> np.ndarray:
        """A risk becomes the log of the hazard ratio against the median training patient."""
        return predictions + (rule.shift or 0)

    def decide(self, adjusted: np.ndarray, rule: Rule) -> np.ndarray:
        return (adjusted[:, 0] > 0).astype(int)

    def known(self, values: np.ndarray) -> dict[str, Any]:
        return {"time": values[:, 0], "event": values[:, 1].astype(int)}

    def predicted(self, predictions: np.ndarray, calls: np.ndarray) -> dict[str, Any]:
        return {"prediction": [GROUPS[call] for call in calls], "risk": predictions[:, 0]}

    def say(self, prediction: np.ndarray, call: Any) -> str:
        return f"{GROUPS[call]} risk ({prediction[0]:+.3f})"

    def score(self, outcome: Outcome, weights: np.ndarray) -> np.ndarray:
        from slidebag.targets.survival.metrics import c_index

        return c_index(outcome[0], outcome[1][:, 0], weights)[:, None]

    def support(self, values: np.ndarray, patients: np.ndarray) -> list[tuple[int, float]]:
        return [(len(set(patients[values[:, 1] == 1])) if len(values) else 0, 1.0)]

    def scarcity(self, patients: int) -> str:
        return f"{f'only {patients}' if patients else 'none'} of the test patients had the event"

    def facts(self, runs: list[Outcome], pooled: Outcome | None, crossed: bool) -> dict[str, Any]:
        from slidebag.targets.survival.metrics import log_rank

        if not pooled:
            return {}
        values, _, groups = pooled
        return {"events": int(values[:, 1].sum()), "logrank_p": log_rank(values, groups, crossed)}

    def within(self, groups: list[Outcome]) -> float:
        from slidebag.targets.survival.metrics import c_index_within

        return c_index_within(groups)

    def guess(self, taught: list[Followed]) -> np.ndarray:
        """Events seen over events expected, with half of one added to each."""
        import numpy as np

        expected, seen = map(sum, zip(*taught, strict=True))
        return np.array([log((seen + 0.5) / (expected + 0.5))])

    def mistake(self, value: Any, predictions: np.ndarray, calls: np.ndarray) -> tuple[float, str] | None:
        """The earliest events among patients of low risk."""
        (time, event), risk = value, predictions.mean()
        return (-time, f"had the event at {time:g}, but got a low risk, {risk:+.2f}.") if event and risk <= 0 else None

    @classmethod
    def caption(cls, targets: Sequence[Any]) -> list[str]:
        return [
            "The C-index is Harrell's. The log-rank test compares the patients whose risk, as a mean over runs, lies "
            "above that of the median training patient with the others.",
            "N/A: diverged, or no event can be ranked.",
        ]

    def plot(self, kind: str, ax: Axes, runs: list[Outcome], pooled: Outcome, crossed: bool, **style: Any) -> None:
        from slidebag.targets.survival.plots import kaplan_meier

        kaplan_meier(ax, pooled, crossed, GROUPS, self.time)

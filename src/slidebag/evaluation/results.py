"""A cell's stored predictions, joined to the truth about its bags."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from slidebag.evaluation.familiarity import Familiar, bag_distance, read_profile
from slidebag.evaluation.rules import fitted_rule, read_prediction
from slidebag.evaluation.tile_scores import for_class
from slidebag.files import load_about, load_arrays
from slidebag.graph.outputs import Cell, Scored, Truth
from slidebag.store.manifests import read_manifest, slides_of
from slidebag.targets.base import TARGETS, Outcome, Target
from slidebag.targets.rules import Rule


@dataclass(frozen=True)
class RunResult:
    scored: Scored
    bags: np.ndarray  # (n,) positions in the cell's truth
    predictions: np.ndarray  # (n, C), as its rule has adjusted them
    decided: np.ndarray  # (n,)
    rule: Rule = field(default_factory=Rule)


@dataclass(frozen=True)
class CellResult:
    cell: Cell
    target: Target
    truth: list[Truth]  # by id
    runs: list[RunResult]  # those that did not diverge

    @classmethod
    def load(cls, cell: Cell, validation: bool = False) -> Self:
        """For its test bags, or for each run's validation bags."""
        truth = sorted(read_truth(cell.validation_truth if validation else cell.truth), key=lambda bag: bag.id)
        result = cls(cell, TARGETS.chosen(cell.target), truth, [])
        for scored in cell.runs:
            if not load_about(path := scored.validation if validation else scored.prediction)["diverged"]:
                result.runs.append(result._ruled([scored], *read_prediction(path)))
        return result

    def ensemble(self) -> Self | None:
        """The exported model as its one run, unless some member has trained on a test slide."""
        found = [read_prediction(run.scored.whole) for run in self.runs if run.scored.whole]
        if not found or not self._positions.keys() >= set(found[0][0]):
            return None
        mean = np.mean([predictions for _, predictions in found], axis=0)
        run = self._ruled([run.scored for run in self.runs], found[0][0], mean)
        return replace(self, runs=[replace(run, scored=run.scored.model_copy(update={"fold": 0, "seed": 0}))])

    def _ruled(self, members: list[Scored], bags: list[str], predictions: np.ndarray) -> RunResult:
        rule = fitted_rule(self.target, self.cell.policy, members)
        adjusted, positions = self.target.adjust(predictions, rule), np.array([self._positions[key] for key in bags])
        return RunResult(members[0], positions, adjusted, self.target.decide(adjusted, rule), rule)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {bag.key: number for number, bag in enumerate(self.truth)}

    def outcome(self, run: RunResult) -> Outcome:
        return self.labels[run.bags], run.predictions, run.decided

    @cached_property
    def pooled(self) -> Outcome:
        """Each bag once, with its mean prediction over the runs that scored it."""
        bags, predictions = (
            np.concatenate([getattr(run, name) for run in self.runs]) for name in ("bags", "predictions")
        )
        np.add.at(sums := np.zeros((len(self.truth), predictions.shape[1])), bags, predictions)
        mean = sums[self.used] / np.bincount(bags)[self.used, None]
        return self.labels[self.used], mean, self.target.decide(mean, Rule())

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([bag.label for bag in self.truth])

    @cached_property
    def patients(self) -> np.ndarray:
        """Numbered as they first appear, so that what they are called makes no difference."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(bag.patient, len(numbers)) for bag in self.truth])

    @cached_property
    def used(self) -> np.ndarray:
        """The bags that some finished run has scored."""
        return np.unique(np.concatenate([np.empty(0, int), *(run.bags for run in self.runs)]))

    @cached_property
    def centers(self) -> list[str]:
        """Bags without a centre come last, as a group of their own."""
        return sorted({bag.center for bag in self.truth}, key=lambda center: (not center, center))

    def at_center(self, center: str) -> Self:
        """A fold holds too few of a centre's bags to score, so each seed's out-of-fold predictions are pooled."""
        here = np.array([bag.center == center for bag in self.truth])
        pooled = len({run.bags.tobytes() for run in self.runs}) > 1  # not on another cohort, which each fold tests
        groups: dict[tuple[int, int], list[RunResult]] = {}
        for run in self.runs:
            if here[run.bags].any():
                groups.setdefault((0 if pooled else run.scored.fold, run.scored.seed), []).append(run)
        runs = []
        for group in groups.values():
            bags, predictions, decided = (
                np.concatenate([getattr(run, name)[here[run.bags]] for run in group])
                for name in ("bags", "predictions", "decided")
            )
            runs.append(RunResult(group[0].scored, here.cumsum()[bags] - 1, predictions, decided))
        return replace(self, truth=[bag for bag in self.truth if bag.center == center], runs=runs)

    def of_class(self, number: int) -> Self:
        """That class against the rest."""
        target, labels = self.target.against_rest(number), self.labels == number
        runs = [
            RunResult(
                run.scored, run.bags, run.predictions[:, [number]] * [-1, 1] + [1, 0], 1 * (run.decided == number)
            )
            for run in self.runs
        ]
        truth = [bag.model_copy(update={"label": int(label)}) for bag, label in zip(self.truth, labels, strict=True)]
        return replace(self, target=target, truth=truth, runs=runs)

    def distances(self) -> dict[int, float]:
        """Of each bag from the training data of the runs that never met it. Empty if not asked for, or unknown."""
        found, known = defaultdict(list), {}
        for run in self.runs:
            if not run.scored.tested:
                return {}
            if (source := (run.scored.seen, run.scored.split)) not in known:  # seeds mostly share them
                if not (familiar := Familiar.to_run(run.scored)):
                    return {}
                means = read_profile(run.scored.tested)
                known[source] = dict(zip(means, familiar.distances(np.array(list(means.values()))), strict=True))
            for bag in run.bags.tolist() if self.cell.crossed else range(len(self.truth)):
                found[bag].append(np.array([known[source][key] for key in slides_of(self.truth[bag].key)]))
        return {bag: bag_distance(by_run) for bag, by_run in found.items()}

    @cached_property
    def slides(self) -> list[Truth]:
        """Of all its bags, one after another."""
        return [slide for bag in self.truth for slide in bag.slides]

    @cached_property
    def starts(self) -> list[int]:
        """Where each bag's slides begin among those."""
        return [0, *accumulate(len(bag.slides) for bag in self.truth)]

    def tiles(self, run: RunResult) -> dict[int, dict[str, np.ndarray]]:
        """By slide: its tiles' `coords`, `footprint` and scores, which are for its true class. Large, so not kept."""
        slides = [slide for bag in run.bags.tolist() for slide in range(self.starts[bag], self.starts[bag + 1])]
        found: dict[int, dict[str, np.ndarray]] = {slide: {} for slide in slides}
        for name, array in load_arrays(run.scored.prediction, "tiles.").items():
            number, kind = name.split(".")
            slide = slides[int(number)]
            found[slide][kind] = for_class(array, self.slides[slide].label) if kind == "attention" else array
        return found


def read_truth(manifest: str) -> list[Truth]:
    return [Truth(**row) for row in read_manifest(manifest)]

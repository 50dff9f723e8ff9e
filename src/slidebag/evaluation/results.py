"""A cell's stored predictions, joined to the truth about its slides."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from slidebag.evaluation.thresholds import fitted_threshold
from slidebag.evaluation.tile_scores import for_class
from slidebag.files import load_about, load_arrays
from slidebag.graph.outputs import Cell, Scored, Truth
from slidebag.store.manifests import read_manifest
from slidebag.targets.base import TARGETS, Target


@dataclass(frozen=True)
class RunResult:
    scored: Scored
    slides: np.ndarray  # (n,) positions in the cell's truth
    probabilities: np.ndarray  # (n, C)
    decided: np.ndarray  # (n,)


@dataclass(frozen=True)
class CellResult:
    cell: Cell
    target: Target
    truth: list[Truth]  # by id
    runs: list[RunResult]  # those that did not diverge

    @classmethod
    def load(cls, cell: Cell, validation: bool = False) -> Self:
        """For its test slides, or for each run's validation slides."""
        truth = sorted(read_truth(cell.validation_truth if validation else cell.truth), key=lambda slide: slide.id)
        position, target = {slide.key: number for number, slide in enumerate(truth)}, TARGETS.chosen(cell.target)
        runs = []
        for scored in cell.runs:
            path = scored.validation if validation else scored.prediction
            if not (about := load_about(path))["diverged"]:
                probabilities = load_arrays(path, "slides.")["probabilities"]
                threshold = fitted_threshold(target, scored.validation, scored.split) if cell.thresholded else None
                slides = np.array([position[key] for key in about["slides"]])
                runs.append(RunResult(scored, slides, probabilities, target.decide(probabilities, threshold)))
        return cls(cell, target, truth, runs)

    def outcome(self, run: RunResult) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.labels[run.slides], run.probabilities, run.decided

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array([slide.label for slide in self.truth])

    @cached_property
    def patients(self) -> np.ndarray:
        """Numbered as they first appear, so that what they are called makes no difference."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(slide.patient, len(numbers)) for slide in self.truth])

    @cached_property
    def used(self) -> np.ndarray:
        """The slides that some finished run has scored."""
        return np.unique(np.concatenate([np.empty(0, int), *(run.slides for run in self.runs)]))

    @cached_property
    def centers(self) -> list[str]:
        """Slides without a centre come last, as a group of their own."""
        return sorted({slide.center for slide in self.truth}, key=lambda center: (not center, center))

    def at_center(self, center: str) -> Self:
        """A fold holds too few of a centre's slides to score, so each seed's out-of-fold predictions are pooled."""
        here = np.array([slide.center == center for slide in self.truth])
        pooled = len({run.slides.tobytes() for run in self.runs}) > 1  # not on another cohort, which each fold tests
        groups: dict[tuple[int, int], list[RunResult]] = {}
        for run in self.runs:
            if here[run.slides].any():
                groups.setdefault((0 if pooled else run.scored.fold, run.scored.seed), []).append(run)
        runs = []
        for group in groups.values():
            slides, probabilities, decided = (
                np.concatenate([getattr(run, name)[here[run.slides]] for run in group])
                for name in ("slides", "probabilities", "decided")
            )
            runs.append(RunResult(group[0].scored, here.cumsum()[slides] - 1, probabilities, decided))
        return replace(self, truth=[slide for slide in self.truth if slide.center == center], runs=runs)

    def tiles(self, run: RunResult) -> dict[int, dict[str, np.ndarray]]:
        """By slide: its tiles' `coords`, `footprint` and scores, which are for its true class. Large, so not kept."""
        found: dict[int, dict[str, np.ndarray]] = {slide: {} for slide in run.slides.tolist()}
        for name, array in load_arrays(run.scored.prediction, "tiles.").items():
            number, kind = name.split(".")
            slide = int(run.slides[int(number)])
            found[slide][kind] = for_class(array, self.labels[slide]) if kind == "attention" else array
        return found


def read_truth(manifest: str) -> list[Truth]:
    return [Truth(**row) for row in read_manifest(manifest)]

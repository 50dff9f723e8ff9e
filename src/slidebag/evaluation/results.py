"""A cell's stored predictions, joined to the truth about its slides."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slidebag.evaluation.metrics import decide
from slidebag.files import load_about, load_arrays
from slidebag.plan.tasks import Cell, Scored, Truth, read_manifest


@dataclass(frozen=True)
class RunResult:
    scored: Scored
    slides: np.ndarray  # (n,) positions in the cell's truth
    probabilities: np.ndarray  # (n, C)
    decided: np.ndarray  # (n,)

    def tiles(self) -> dict[int, dict[str, np.ndarray]]:
        """By slide: its tiles' `coords`, `footprint` and scores. Large, so read on demand."""
        found: dict[int, dict[str, np.ndarray]] = {slide: {} for slide in self.slides.tolist()}
        for name, array in load_arrays(self.scored.prediction, "tiles.").items():
            number, kind = name.split(".")
            found[int(self.slides[int(number)])][kind] = array
        return found


class CellResult:
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.truth = read_truth(cell.truth)
        self.labels = np.array([slide.label for slide in self.truth])
        position = {slide.key: number for number, slide in enumerate(self.truth)}
        self.runs: list[RunResult] = []  # those that did not diverge
        for scored in cell.runs:
            about = load_about(scored.prediction)
            if not about["diverged"]:
                probabilities = load_arrays(scored.prediction, "slides.")["probabilities"]
                decided = decide(probabilities, about["threshold"] if cell.decision == "youden" else None)
                slides = np.array([position[key] for key in about["slides"]])
                self.runs.append(RunResult(scored, slides, probabilities, decided))

    @cached_property
    def centers(self) -> list[str]:
        return sorted({slide.center for slide in self.truth} - {""})


def read_truth(manifest: str) -> list[Truth]:
    return [Truth(**row) for row in read_manifest(manifest)]

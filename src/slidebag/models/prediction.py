"""An exported model's answer for one bag."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slidebag.slides.grid import Grid


@dataclass(frozen=True)
class SlidePrediction:
    """With several slides, their tiles follow each other."""

    columns: dict[str, Any]  # `prediction` and those beside it, as predictions.csv has them
    words: str  # the same, to be read
    value: float | None  # a number or a risk, where the target has no classes
    probabilities: dict[str, float]  # by class
    by_run: np.ndarray  # (runs, outputs)
    embeddings: np.ndarray  # (runs, W): what each run's classifier sees. Every run has a space of its own
    scores: np.ndarray  # (N,) each tile's importance: its rank within the bag from 0 to 1, averaged over runs
    scores_by_class: dict[str, np.ndarray]  # the same for each class, where the aggregator tells them apart
    evidence: np.ndarray  # (N,) from 0 to 1 on one scale for all bags, for the class that `scores` are for
    evidence_by_class: dict[str, np.ndarray]
    meaning: str  # of `evidence`, in words
    tiles: list[int]  # how many each slide has
    distance: float | None  # from the training data, of its farthest slide; the limit is 1
    training_slide: bool | None  # whether the model trained or validated on it; None if it cannot tell
    grids: list[Grid]  # each slide's tile `coords` and level-0 `footprint`; none for bare features
    dropped_tiles: int = 0

    @property
    def label(self) -> Any:
        return self.columns["prediction"]

    @property
    def unfamiliar(self) -> bool | None:
        return None if self.distance is None else self.distance > 1

    @property
    def grid(self) -> Grid | None:
        return self.grids[0] if len(self.grids) == 1 else None

    def by_slide(self, values: np.ndarray) -> list[np.ndarray]:
        """Each slide's share of a value for each tile."""
        return np.split(values, np.cumsum(self.tiles)[:-1])


def in_any_order[Part](
    slides: dict[str, Part], predict: Callable[[dict[str, Part]], SlidePrediction]
) -> SlidePrediction:
    """Some aggregators depend on the tiles' order. So they get the slides as training does, sorted by fingerprint."""
    keys = sorted(slides)
    found, given = predict({key: slides[key] for key in keys}), [keys.index(key) for key in slides]

    def as_given(values: np.ndarray) -> np.ndarray:
        parts = found.by_slide(values)
        return np.concatenate([parts[number] for number in given])

    return replace(
        found,
        scores=as_given(found.scores),
        scores_by_class={name: as_given(scores) for name, scores in found.scores_by_class.items()},
        evidence=as_given(found.evidence),
        evidence_by_class={name: as_given(values) for name, values in found.evidence_by_class.items()},
        tiles=[found.tiles[number] for number in given],
        grids=[found.grids[number] for number in given if found.grids],
    )

"""How far a slide lies from a run's training slides. docs/validation.md gives the method and what it catches."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from slidebag.files import load_about, load_arrays
from slidebag.graph.outputs import Fitting
from slidebag.store.manifests import read_manifest, slides_of

WITHIN = 0.99  # of slides like the validation slides, lie within the limit
LEAST_SLIDES = 5  # for a limit
FLOOR = 0.01  # of the mean variance, is added to each feature's, so that one that never varied cannot decide alone


def mean_feature(features: np.ndarray) -> np.ndarray:
    return features.mean(axis=0, dtype=float)


def read_profile(path: Path) -> dict[str, np.ndarray]:
    """Each slide's mean feature."""
    return dict(zip(load_about(path)["slides"], load_arrays(path)["means"], strict=True))


@dataclass(frozen=True)
class Familiar:
    """All that is kept of the training slides: two numbers for each feature."""

    centre: np.ndarray  # (D,)
    reach: np.ndarray  # (D,) their spread, times the limit

    def distances(self, means: np.ndarray) -> np.ndarray:
        """(S,) for (S, D) mean features. The limit is 1."""
        return np.sqrt((((means - self.centre) / self.reach) ** 2).mean(axis=1))

    @classmethod
    def of(cls, train: np.ndarray, val: np.ndarray) -> Self | None:
        """The limit is Student's bound for one more validation slide, on the log of their distances."""
        from scipy.special import stdtrit

        if len(val) < LEAST_SLIDES or not (variance := train.var(axis=0)).any():
            return None
        plain = cls(train.mean(axis=0), np.sqrt(variance + FLOOR * variance.mean()))
        logs = np.log(np.maximum(plain.distances(val), 1e-6))
        margin = stdtrit(len(val) - 1, WITHIN) * logs.std(ddof=1) * np.sqrt(1 + 1 / len(val))
        return cls(plain.centre, plain.reach * np.exp(logs.mean() + margin))

    @classmethod
    def to_run(cls, run: Fitting) -> Self | None:
        assert run.seen
        means, split = read_profile(run.seen), read_manifest(run.split)
        parts = (slides_of(*(bag for bag, _ in split[part])) for part in ("train", "val"))
        return cls.of(*(np.array([means[key] for key in keys]) for keys in parts))


def bag_distance(by_run: list[np.ndarray]) -> float:
    """From each run's distances for a bag's slides: the mean over runs, for the slide that lies farthest."""
    return float(np.mean(by_run, axis=0).max())


def distance_cells(distance: float | None) -> dict[str, float | str]:
    if distance is None:
        return {"distance": "", "unfamiliar": "unknown"}
    return {"distance": distance, "unfamiliar": "yes" if distance > 1 else "no"}

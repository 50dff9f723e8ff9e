"""A run's threshold, from its stored predictions for its validation bags. Tables and exported models share it."""

from pathlib import Path

import numpy as np

from slidebag.files import load_about, load_arrays
from slidebag.store.manifests import read_manifest
from slidebag.targets.base import Target


def fitted_threshold(target: Target, validation: Path, split: str) -> float:
    """Those bags are scored just as test bags are, so in stage 1 from their top K."""
    known = dict(read_manifest(split)["val"])
    labels = np.array([known[bag] for bag in load_about(validation)["slides"]])
    return target.fit_threshold(labels, load_arrays(validation, "slides.")["probabilities"])

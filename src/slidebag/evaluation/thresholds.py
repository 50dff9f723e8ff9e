"""A run's threshold, from its stored predictions for its validation slides."""

from pathlib import Path

import numpy as np

from slidebag.evaluation.metrics import youden_threshold
from slidebag.files import load_about, load_arrays
from slidebag.plan.tasks import read_manifest


def fitted_threshold(validation: Path, split: str) -> float:
    """Those slides are scored just as test slides are, so in stage 1 from their top K."""
    labels = dict(read_manifest(split)["val"])
    scores = load_arrays(validation, "slides.")["probabilities"][:, 1]
    return youden_threshold(np.array([labels[key] for key in load_about(validation)["slides"]]), scores)

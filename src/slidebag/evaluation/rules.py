"""Fitting a Rule on stored predictions. Tables and exported models share it, and no test slide has a say."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from slidebag.files import load_about, load_arrays
from slidebag.graph.outputs import Fitting
from slidebag.store.manifests import read_manifest
from slidebag.targets.base import Target
from slidebag.targets.rules import Policy, Rule


def read_prediction(path: Path) -> tuple[list[str], np.ndarray]:
    """The bags, and their (n, C) predictions."""
    return load_about(path)["slides"], load_arrays(path, "slides.")["probabilities"]


def fitted_rule(target: Target, policy: Policy | None, runs: Sequence[Fitting]) -> Rule:
    """Of one run, or of the ensemble of several. There, a bag's prediction is its mean over the runs that have it.

    Those bags are scored just as test bags are, so in stage 1 from their top K.
    """
    if not policy:
        return Rule()
    if policy == Policy(decision="youden") and len(runs) > 1:  # as exported models have always had it
        return Rule(threshold=float(np.mean([fitted_rule(target, policy, [run]).threshold or 0 for run in runs])))
    taught: dict[str, Any] = {}
    found = defaultdict(list)
    for run in runs:
        assert run.ruled_by
        taught |= dict(read_manifest(run.split)[target.ruled_by])
        for bag, prediction in zip(*read_prediction(run.ruled_by), strict=True):
            found[bag].append(prediction)
    predictions = np.array([np.mean(each, axis=0) for each in found.values()])
    return target.fit_rule(policy, np.array([taught[bag] for bag in found]), predictions)

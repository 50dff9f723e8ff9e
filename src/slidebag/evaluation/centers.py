"""How much of an AUC the slides' centres could explain."""

from collections import Counter

import numpy as np

from slidebag.evaluation.results import CellResult, RunResult, read_truth
from slidebag.store.manifests import read_manifest
from slidebag.targets.classification.metrics import binary_auc


def confounding(result: CellResult) -> dict[str, float]:
    """Beyond two classes, both are means over classes, as the AUC itself is."""
    if not result.runs or len(set(result.centers) - {""}) < 2:
        return {}
    centers = np.array([slide.center for slide in result.truth])
    count = len(result.target.classes)
    classes = range(1 if count == 2 else 0, count)
    trained_at = {slide.key: slide.center for slide in read_truth(result.cell.training_truth)}
    alone = []
    for run in result.runs:
        shares = _class_shares(run, centers[run.slides], trained_at, count)
        alone += [binary_auc(result.labels[run.slides] == each, shares[:, each])[0] for each in classes]
    within = [_within_centers(result, centers, each) for each in classes]
    return {"auc_within_centers": float(np.mean(within)), "auc_center_alone": float(np.mean(alone))}


def _within_centers(result: CellResult, centers: np.ndarray, chosen: int) -> float:
    """Over all runs' pairs of test slides from one centre, of which one is of this class. NaN if there is none."""
    won = pairs = 0.0
    for run in result.runs:
        positive, own = result.labels[run.slides] == chosen, centers[run.slides]
        for here in (own == center for center in sorted(set(own) - {""})):
            if count := positive[here].sum() * (~positive[here]).sum():
                won += count * binary_auc(positive[here], run.probabilities[here, chosen])[0]
                pairs += count
    return won / pairs if pairs else np.nan


def _class_shares(run: RunResult, centers: np.ndarray, trained_at: dict[str, str], classes: int) -> np.ndarray:
    """(n, C): the classes among the run's training slides from each centre or, if it saw none, from all."""
    seen = Counter((trained_at[key], label) for key, label in read_manifest(run.scored.split)["train"])
    overall = [sum(count for (_, label), count in seen.items() if label == each) for each in range(classes)]
    own = ([seen[center, each] for each in range(classes)] for center in centers)
    counts = np.array([row if any(row) else overall for row in own])
    return counts / counts.sum(axis=1, keepdims=True)

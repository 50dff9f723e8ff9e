"""How much of a row's first metric the centres could explain."""

from collections import defaultdict

import numpy as np

from slidebag.evaluation.results import CellResult, RunResult, read_truth
from slidebag.store.manifests import read_manifest


def confounding(result: CellResult) -> dict[str, float]:
    if not result.runs or len(set(result.centers) - {""}) < 2:
        return {}
    centers, target = np.array([bag.center for bag in result.truth]), result.target
    trained_at = {bag.key: bag.center for bag in read_truth(result.cell.training_truth)}
    groups, alone = [], []
    for run in result.runs:
        (values, predictions, calls), own = result.outcome(run), centers[run.bags]
        for here in (own == center for center in sorted(set(own) - {""})):
            groups.append((values[here], predictions[here], calls[here]))
        guesses = _guesses(result, run, own, trained_at)
        alone.append(target.score((values, guesses, calls), np.ones((1, len(own))))[0, 0])
    name = target.metrics[0]
    return {f"{name}_within_centers": target.within(groups), f"{name}_center_alone": float(np.mean(alone))}


def _guesses(result: CellResult, run: RunResult, centers: np.ndarray, trained_at: dict[str, str]) -> np.ndarray:
    """(n, C): from the run's training bags of each centre or, if it saw none, from all."""
    training, by_center = read_manifest(run.scored.split)["train"], defaultdict(list)
    for key, taught in training:
        by_center[trained_at[key]].append(taught)
    overall = result.target.guess([taught for _, taught in training])
    guesses = {center: result.target.guess(taught) for center, taught in by_center.items()}
    return np.array([guesses.get(center, overall) for center in centers])

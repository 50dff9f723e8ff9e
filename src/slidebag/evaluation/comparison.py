"""Pairing a cell with its reference, by bag and seed."""

from dataclasses import dataclass, replace

import numpy as np

from slidebag.evaluation.intervals import Resampled, paired_difference
from slidebag.evaluation.results import CellResult
from slidebag.naming.spelling import value_key


@dataclass(frozen=True)
class Comparison:
    numbers: tuple[float, float, float] = (np.nan,) * 3  # the gain in the first metric, and its interval
    seeds: int = 0
    remark: str = ""


def compare(result: CellResult, values: Resampled, reference: CellResult, its_values: Resampled) -> Comparison:
    """Bags are known by id here, so that two sets of features of the same slides can be compared."""
    gain = f"Δ{result.target.heading}"
    if _identity(result) != _identity(reference):
        return Comparison(remark=f"no {gain}: the reference has other test slides, labels or patients")
    own, other = values.runs, its_values.runs
    if not (own and other):
        return Comparison(remark=f"no {gain}: every run of this row or of its reference diverged")
    if _same_folds(result, reference):
        own = other = [run for run in own if run in other]
    else:  # folds that hold other slides have nothing in common but their number
        seeds = {seed for _, seed in own} & {seed for _, seed in other}
        own, other = ([run for run in runs if run[1] in seeds] for runs in (own, other))
    if not own:
        return Comparison(remark=f"no {gain}: no finished run has a seed of the reference's")
    whole = (len(own), len(other)) == (len(values.runs), len(its_values.runs))
    return Comparison(
        paired_difference(_only(values, own), _only(its_values, other)),
        len({seed for _, seed in own}),
        "" if whole else f"{gain} is over the {len(own)} runs that pair with the reference's",
    )


def _identity(result: CellResult) -> list[tuple[str, str, int]]:
    return [(bag.id, value_key(bag.class_name), who) for bag, who in zip(result.truth, result.patients, strict=True)]


def _same_folds(result: CellResult, reference: CellResult) -> bool:
    own, other = ({run.scored.fold: set(run.bags.tolist()) for run in each.runs} for each in (result, reference))
    counts = {len({run.fold for run in each.cell.runs}) for each in (result, reference)}
    return len(counts) == 1 and all(own[fold] == other[fold] for fold in own.keys() & other.keys())


def _only(values: Resampled, runs: list[tuple[int, int]]) -> Resampled:
    rows = [values.runs.index(run) for run in runs]
    return replace(values, runs=runs, observed=values.observed[rows], resampled=values.resampled[rows])

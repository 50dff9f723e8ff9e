"""Means, spreads and 95% intervals over runs and patients. docs/outputs.md gives the method and its coverage."""

import warnings
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.special import ndtri, stdtrit

from slidebag.evaluation.results import CellResult
from slidebag.sampling import CROSSED_VARIANCE

RESAMPLES = 2000
WEIGHTS_AT_ONCE = 1 << 22  # a metric holds several arrays of that size
QUANTILE = 0.975
LEAST_PATIENTS = 5
# A sample in which every patient is ranked or called rightly has no variance, but its population may have. So the
# variance is given this much of one patient who is wholly wrong.
DOUBT = 0.25


@dataclass(frozen=True)
class Resampled:
    """Each run's metrics on the test slides as they are, and on each bootstrap resample of their patients."""

    metrics: tuple[str, ...]
    runs: list[tuple[int, int]]  # fold and seed
    observed: np.ndarray  # (R, M)
    resampled: np.ndarray  # (R, B, M)
    patients: np.ndarray  # (M,) how many each metric rests on: for most, those of the rarest class
    leverage: np.ndarray  # (M,) how far one of those patients can move it, as a share of its range
    ranges: np.ndarray  # (M, 2) its least and its most
    crossed: bool  # whether some run trained on another's test slides


def patient_weights(patients: np.ndarray) -> np.ndarray:
    """(B, n): how often each slide appears in each resample. A patient's slides come and go together."""
    names, numbers = np.unique(patients, return_inverse=True)
    return np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)[:, numbers]


def resample(result: CellResult) -> Resampled:
    """Every run, and every cell with the same test slides, sees the same resamples."""
    weights = np.vstack([np.ones(len(result.labels)), patient_weights(result.patients)])
    target = result.target
    values = np.empty((len(result.runs), 1 + RESAMPLES, len(target.metrics)))
    for number, run in enumerate(result.runs):
        times = np.bincount(run.bags)[run.bags]  # pooled folds may test a bag twice
        parts = np.array_split(weights, ceil(len(weights) * len(run.bags) / WEIGHTS_AT_ONCE))
        values[number] = np.concatenate(
            [target.score(result.outcome(run), part[:, run.bags] / times) for part in parts]
        )
    runs = [(run.scored.fold, run.scored.seed) for run in result.runs]
    patients, reach = np.array(target.support(result.labels[result.used], result.patients[result.used])).T
    leverage = reach / np.maximum(patients, 1)
    ranges, crossed = np.array(target.ranges), result.cell.crossed
    return Resampled(target.metrics, runs, values[:, 0], values[:, 1:], patients, leverage, ranges, crossed)


def summarize(values: Resampled) -> dict[str, float]:
    """The mean and standard deviation over runs, and an interval for that mean over patients."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NaN stands for what is undefined
        mean, spread = np.nanmean(values.observed, axis=0), np.nanstd(values.observed, axis=0, ddof=1)
        resampled = np.nanmean(values.resampled, axis=0)
        bounded, unbounded = _wilson(mean, resampled, values), _on_a_log_scale(mean, resampled, values)
    limits = np.where(np.isfinite(values.ranges[:, 1]), bounded, unbounded)
    low, high = np.where(values.patients >= LEAST_PATIENTS, limits, np.nan)
    columns = {"": mean, "_sd": spread, "_low": low, "_high": high}
    return {
        name + suffix: float(column[n]) for n, name in enumerate(values.metrics) for suffix, column in columns.items()
    }


def _wilson(mean: np.ndarray, resampled: np.ndarray, values: Resampled) -> np.ndarray:
    """(2, M): Wilson's interval for a share of n cases, with the n at which a share has the bootstrap's variance."""
    least, span = values.ranges[:, 0], np.ptp(values.ranges, axis=1)
    share = (mean - least) / span
    cases = (share * (1 - share) + DOUBT * values.leverage) / _variance(resampled / span, values)
    pull = ndtri(QUANTILE) ** 2 / cases
    centre, margin = share + pull / 2, np.sqrt(pull * (share * (1 - share) + pull / 4))
    return least + span * ([centre - margin, centre + margin] / (1 + pull)).clip(0, 1)


def _on_a_log_scale(mean: np.ndarray, resampled: np.ndarray, values: Resampled) -> np.ndarray:
    """(2, M): Student's interval, for an error that has no upper limit."""
    factor = np.exp(_student(values.patients) * np.sqrt(_variance(resampled / mean, values)))
    return np.array([mean / factor, mean * factor])


def paired_difference(values: Resampled, reference: Resampled) -> tuple[float, float, float]:
    """The first metric's mean gain over the reference, with its interval. Both have the same seeds and test slides.

    The margins for patients and for seeds are each Student's, and add in squares (Banerjee 1961). One seed leaves only
    the patients.
    """
    seeds, span = np.unique([seed for _, seed in values.runs]), np.ptp(values.ranges[0])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        own, other = (np.nanmean(each.resampled, axis=0) for each in (values, reference))
        worse = max(values, reference, key=lambda each: each.crossed)
        squared = span**2 * (_student(values.patients) ** 2 * _variance((own - other) / span, worse))[0]
    if len(seeds) > 1:
        gains = [_mean_of(values, seed) - _mean_of(reference, seed) for seed in seeds]
        squared += _student(len(seeds)) ** 2 * np.var(gains, ddof=1) / len(seeds)
    gain = values.observed[:, 0].mean() - reference.observed[:, 0].mean()
    margin = np.sqrt(squared) if values.patients[0] >= LEAST_PATIENTS else np.nan
    return float(gain), float(np.maximum(gain - margin, -span)), float(np.minimum(gain + margin, span))


def _variance(resampled: np.ndarray, values: Resampled) -> np.ndarray:
    seen = np.nanvar(resampled, axis=0, ddof=1) * (CROSSED_VARIANCE if values.crossed else 1)
    return seen + DOUBT * values.leverage**2


def _student(count: np.ndarray | int) -> np.ndarray:
    return stdtrit(np.asarray(count) - 1, QUANTILE)


def _mean_of(values: Resampled, seed: int) -> float:
    return float(values.observed[[own == seed for _, own in values.runs], 0].mean())

"""Means, spreads and 95% intervals over runs and patients."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from slidebag.evaluation.metrics import METRICS, metrics
from slidebag.evaluation.results import CellResult

RESAMPLES = 2000
LEVEL = 0.95


@dataclass(frozen=True)
class Resampled:
    """Each run's metrics on the test slides as they are, and on each bootstrap resample of their patients."""

    runs: list[tuple[int, int]]  # fold and seed
    observed: np.ndarray  # (R, 5)
    resampled: np.ndarray  # (R, B, 5)


def patient_weights(patients: list[str]) -> np.ndarray:
    """(B, n): how often each slide appears in each resample. A patient's slides come and go together."""
    numbers = {patient: number for number, patient in enumerate(dict.fromkeys(patients))}
    counts = np.random.default_rng(0).multinomial(len(numbers), np.full(len(numbers), 1 / len(numbers)), RESAMPLES)
    return counts[:, [numbers[patient] for patient in patients]]


def resample(result: CellResult, center: str | None = None) -> Resampled:
    """Every run, and every cell with the same test slides, sees the same resamples."""
    chosen = np.array([center in (None, slide.center) for slide in result.truth])
    weights = np.ones((1 + RESAMPLES, chosen.sum()))
    weights[1:] = patient_weights([slide.patient for slide, keep in zip(result.truth, chosen, strict=True) if keep])
    column = chosen.cumsum() - 1
    values = np.empty((len(result.runs), 1 + RESAMPLES, len(METRICS)))
    for number, run in enumerate(result.runs):
        keep = chosen[run.slides]
        slides = run.slides[keep]
        values[number] = metrics(
            result.labels[slides], run.probabilities[keep], run.decided[keep], weights[:, column[slides]]
        )
    return Resampled([(run.scored.fold, run.scored.seed) for run in result.runs], values[:, 0], values[:, 1:])


def summarize(values: Resampled) -> dict[str, float]:
    """The mean and standard deviation over runs, and the percentile interval of that mean over patients."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NaN stands for what is undefined
        low, high = np.nanquantile(np.nanmean(values.resampled, axis=0), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
        columns = {"": np.nanmean(values.observed, axis=0), "_sd": np.nanstd(values.observed, axis=0, ddof=1)}
    columns |= {"_low": low, "_high": high}
    return {name + suffix: float(column[n]) for n, name in enumerate(METRICS) for suffix, column in columns.items()}


def paired_difference(values: Resampled, reference: Resampled) -> tuple[float, float, float]:
    """The AUC gained over the reference, with its interval, over the folds and seeds that both have.

    Its variance is the bootstrap's over patients plus that of the mean over seeds. A few seeds estimate their part
    poorly, so the interval is Student's, with Satterthwaite's degrees of freedom. One seed leaves only the patients.
    """
    shared = [run for run in values.runs if run in reference.runs]
    if not shared:
        return np.nan, np.nan, np.nan
    own, other = ([each.runs.index(run) for run in shared] for each in (values, reference))
    gains = values.observed[own, 0] - reference.observed[other, 0]
    seeds = np.array([seed for _, seed in shared])
    by_seed = np.array([gains[seeds == seed].mean() for seed in np.unique(seeds)])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        patients = np.nanvar(np.nanmean(values.resampled[own, :, 0] - reference.resampled[other, :, 0], axis=0), ddof=1)
    seeding = by_seed.var(ddof=1) / len(by_seed) if len(by_seed) > 1 else 0.0
    freedom = (len(by_seed) - 1) * (1 + patients / seeding) ** 2 if seeding > 1e-12 else np.inf
    gain, margin = gains.mean(), stdtrit(min(freedom, 1e6), (1 + LEVEL) / 2) * np.sqrt(patients + seeding)
    return float(gain), float(np.maximum(gain - margin, -1)), float(np.minimum(gain + margin, 1))

"""How often the tables' 95% intervals hold the truth, in seeded simulations through the code that computes them.

python benchmarks/intervals.py [REPEATS]
"""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy.special import expit, ndtr

from slidebag.evaluation.comparison import compare
from slidebag.evaluation.intervals import resample, summarize
from slidebag.evaluation.results import CellResult, RunResult
from slidebag.targets.classification import Classification


def cell(labels, runs, crossed=False):
    """`runs` gives the slides and the scores of each fold and seed."""
    truth = [SimpleNamespace(id=n, patient=n, label=label, center="AB"[n // 2 % 2]) for n, label in enumerate(labels)]
    results = [
        RunResult(SimpleNamespace(fold=fold, seed=seed), slides, expit(np.outer(scores, [-1, 1])), 1 * (scores > 0))
        for (fold, seed), (slides, scores) in runs.items()
    ]
    about = SimpleNamespace(crossed=crossed, runs=[run.scored for run in results])
    return CellResult(about, Classification(classes=("a", "b")), truth, results)


def interval(result, metric="auc"):
    found = summarize(resample(result))
    return found[f"{metric}_low"], found[f"{metric}_high"]


def difference(result, reference):
    return compare(result, resample(result), reference, resample(reference)).numbers[1:]


def cross_validated(labels, features):
    """Five folds of a nearest-mean classifier, whose folds depend on each other as much as any can."""
    folds, runs = np.arange(len(labels)) % 5, {}
    for fold in range(5):
        means = [features[(folds != fold) & (labels == each)].mean(axis=0) for each in (0, 1)]
        slides = np.flatnonzero(folds == fold)
        runs[fold, 0] = slides, (features[slides] - np.mean(means, axis=0)) @ (means[1] - means[0])
    return cell(labels, runs, crossed=True)


def one_test_set(rng, positives, negatives, shift, missed=0.0, metric="auc"):
    """A `missed` share of the positive slides scores as negative ones do."""
    labels = np.repeat([1, 0], [positives, negatives])
    scores = rng.normal(-shift / 2, 1, len(labels)) + shift * labels * (rng.random(len(labels)) >= missed)
    found, chance = (ndtr(shift / 2**0.5), 0.5) if metric == "auc" else (ndtr(shift / 2), ndtr(-shift / 2))
    result = cell(labels, {(0, 0): (np.arange(len(labels)), scores)})
    return (1 - missed) * found + missed * chance, *interval(result, metric)


def folds_on_noise(rng, positives=50, negatives=50, center=None):
    labels = np.repeat([1, 0], [positives, negatives])
    result = cross_validated(labels, rng.normal(size=(len(labels), 32)))
    return 0.5, *interval(result.at_center(center) if center else result)


def gain_under_folds(rng):
    labels = np.repeat([1, 0], 50)
    return 0, *difference(*(cross_validated(labels, rng.normal(size=(100, 32))) for _ in range(2)))


def gain(rng, seeds, luck, quirks, positives=50, negatives=50):
    """Two equally good methods, each with its own `luck` with each seed and its own `quirks` on these patients."""
    labels = np.repeat([1, 0], [positives, negatives])
    slides, noise = np.arange(len(labels)), rng.normal(size=len(labels))
    methods = [
        cell(labels, {(0, seed): (slides, labels * rng.normal(1, luck) + noise + own) for seed in range(seeds)})
        for own in rng.normal(0, quirks, (2, len(labels)))
    ]
    return 0, *difference(*methods)


CASES = {
    "AUC 0.76, 50 + 50 patients": partial(one_test_set, positives=50, negatives=50, shift=1),
    "AUC 0.98, 50 + 50": partial(one_test_set, positives=50, negatives=50, shift=3),
    "AUC 0.92, 5 + 50": partial(one_test_set, positives=5, negatives=50, shift=2),
    "AUC 0.92, 2 + 50": partial(one_test_set, positives=2, negatives=50, shift=2),
    "AUC 0.90, 10 + 50, a fifth of tumours unseen": partial(
        one_test_set, positives=10, negatives=50, shift=5, missed=0.2
    ),
    "Sensitivity 0.93, 10 + 50": partial(one_test_set, positives=10, negatives=50, shift=3, metric="sensitivity"),
    "Five folds on noise, 50 + 50": folds_on_noise,
    "Five folds on noise, 5 + 55": partial(folds_on_noise, positives=5, negatives=55),
    "Five folds on noise, one of two centres": partial(folds_on_noise, center="A"),
    "ΔAUC, five folds on noise": gain_under_folds,
    "ΔAUC, one seed, 5 + 50": partial(gain, seeds=1, luck=0, quirks=0.5, positives=5),
    "ΔAUC, two seeds that matter most": partial(gain, seeds=2, luck=0.5, quirks=0.1),
    "ΔAUC, three seeds": partial(gain, seeds=3, luck=0.3, quirks=0.5),
    "ΔAUC, ten seeds": partial(gain, seeds=10, luck=0.3, quirks=0.5),
}


def simulate(case, repeats):
    """(repeats, 3): the truth, and the interval's limits."""
    rng = np.random.default_rng(0)
    return np.array([case(rng) for _ in range(repeats)])


if __name__ == "__main__":
    for name, case in CASES.items():
        truth, low, high = simulate(case, int(sys.argv[1]) if sys.argv[1:] else 1000).T
        covered = f"{np.mean((low <= truth) & (truth <= high)):.1%} | {np.median(high - low):.2f}"
        print(f"| {name} | {'no interval |' if np.isnan(low).all() else covered} |", flush=True)

"""How often the tables' 95% intervals hold the truth, in seeded simulations through the code that computes them.

python benchmarks/intervals.py [REPEATS] [PATTERN OF THE CASES' NAMES]
"""

import re
import sys
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
from scipy.special import expit, logit, ndtr

from slidebag.evaluation.comparison import compare
from slidebag.evaluation.intervals import resample, summarize
from slidebag.evaluation.results import CellResult, RunResult
from slidebag.targets.classification import Classification
from slidebag.targets.regression import Regression
from slidebag.targets.rules import Rule
from slidebag.targets.survival import Survival
from slidebag.targets.survival.metrics import log_rank

CLASSES = Classification(classes=("a", "b"))
SURVIVAL, REGRESSION = Survival(time="time", event="event"), Regression()
LARGE = 50_000  # patients, on whom a metric is as good as its true value


def outcome(labels, scores, target):
    """From one score for each patient."""
    predictions = expit(np.outer(scores, [-1, 1])) if target.classes else scores[:, None]
    return labels, predictions, target.decide(predictions, Rule())


def cell(labels, runs, crossed=False, target=CLASSES):
    """`runs` gives the slides and the scores of each fold and seed."""
    truth = [
        SimpleNamespace(id=n, patient=n, label=label, class_name=str(label), center="AB"[n // 2 % 2])
        for n, label in enumerate(labels.tolist())
    ]
    results = [
        RunResult(SimpleNamespace(fold=fold, seed=seed), slides, *outcome(labels, scores, target)[1:])
        for (fold, seed), (slides, scores) in runs.items()
    ]
    return CellResult(SimpleNamespace(crossed=crossed, runs=[run.scored for run in results]), target, truth, results)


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


def calibrated(rng, count, shift, prevalence):
    """The labels, and half their true log odds, which `outcome` makes the true probability."""
    labels = 1 * (rng.random(count) < prevalence)
    return labels, (shift * rng.normal(shift * (labels - 0.5)) + logit(prevalence)) / 2


def followed(rng, count, effect, censoring=1.0):
    """Times, rounded so that some tie, and events; and a score whose log hazard ratio is `effect`."""
    scores = rng.normal(size=count)
    event, lost = rng.exponential(np.exp(-effect * scores)), rng.exponential(1 / censoring, count)
    return np.stack([np.minimum(event, lost).round(2), event <= lost], axis=1), scores


def measured(rng, count, r, skewed=False):
    values = rng.exponential(size=count) - 1 if skewed else rng.normal(size=count)
    return values, r * (r * values + (1 - r**2) ** 0.5 * rng.normal(size=count))


@cache
def true_value(target, metric, draw):
    found = outcome(*draw(np.random.default_rng(1), LARGE), target)
    return target.score(found, np.ones((1, len(found[0]))))[0, target.metrics.index(metric)]


def sampled(target, metric, count, draw, **population):
    draw = partial(draw, **population)

    def case(rng):
        labels, scores = draw(rng, count)
        result = cell(labels, {(0, 0): (np.arange(count), scores)}, target=target)
        return true_value(target, metric, draw), *interval(result, metric)

    return case


def linear_folds(rng, labels, target):
    """Five folds of a linear model of features that are noise. Its risks are centred as a run's are."""
    features, folds, runs = rng.normal(size=(len(labels), 32)), np.arange(len(labels)) % 5, {}
    for fold in range(5):
        training = list(map(tuple, labels[folds != fold])) if target is SURVIVAL else labels[folds != fold].tolist()
        taught = np.array(target.taught(training, training))
        scores = features @ features[folds != fold].T @ (taught @ [-1, 1] if target is SURVIVAL else taught)
        runs[fold, 0] = np.flatnonzero(folds == fold), scores[folds == fold] - np.median(scores[folds != fold])
    return cell(labels, runs, crossed=True, target=target)


def quantity_on_noise(rng, target, draw, chance):
    return chance, *interval(linear_folds(rng, draw(rng, 100, 0)[0], target), target.metrics[0])


def quantity_gain(rng, target, draw, strength):
    """Two equally good methods, with three seeds and quirks of their own."""
    labels, scores = draw(rng, 100, strength)
    methods = [
        cell(
            labels, {(0, s): (np.arange(100), scores + own + rng.normal(0, 0.3, 100)) for s in range(3)}, target=target
        )
        for own in rng.normal(0, 0.5, (2, 100))
    ]
    return 0, *difference(*methods)


def log_rank_on_noise(rng, widened=True):
    """The p-value."""
    values, _, groups = linear_folds(rng, followed(rng, 100, 0)[0], SURVIVAL).pooled
    return log_rank(values, groups, widened)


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
    "AUPRC, 100 patients, 30% positive": sampled(CLASSES, "auprc", 100, calibrated, shift=1.5, prevalence=0.3),
    "AUPRC, 100 patients, 10% positive": sampled(CLASSES, "auprc", 100, calibrated, shift=1.5, prevalence=0.1),
    "Brier score, 60 patients": sampled(CLASSES, "brier", 60, calibrated, shift=2.5, prevalence=0.3),
    "C-index, 100 patients, half censored": sampled(SURVIVAL, "c_index", 100, followed, effect=1),
    "C-index, 40 patients, 70% censored": sampled(SURVIVAL, "c_index", 40, followed, effect=2, censoring=5),
    "C-index, five folds on noise": partial(quantity_on_noise, target=SURVIVAL, draw=followed, chance=0.5),
    "ΔC-index, three seeds": partial(quantity_gain, target=SURVIVAL, draw=followed, strength=1),
    "Pearson r 0.5, 100 patients": sampled(REGRESSION, "pearson", 100, measured, r=0.5),
    "Pearson r 0.9, 20 patients, skewed": sampled(REGRESSION, "pearson", 20, measured, r=0.9, skewed=True),
    "Spearman ρ, 30 patients": sampled(REGRESSION, "spearman", 30, measured, r=0.7),
    "MAE, 30 patients, skewed": sampled(REGRESSION, "mae", 30, measured, r=0.5, skewed=True),
    "Pearson r, five folds on noise": partial(quantity_on_noise, target=REGRESSION, draw=measured, chance=0),
    "ΔPearson r, three seeds": partial(quantity_gain, target=REGRESSION, draw=measured, strength=0.7),
}


def simulate(case, repeats):
    """(repeats, 3): the truth, and the interval's limits."""
    rng = np.random.default_rng(1)  # the corrections, but for the MAE's, were chosen on seed 0 alone
    return np.array([case(rng) for _ in range(repeats)])


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 1000
    for name, case in CASES.items():
        if re.search(sys.argv[2] if sys.argv[2:] else "", name):
            truth, low, high = simulate(case, repeats).T
            truth, low, high = (each[~np.isnan(low)] for each in (truth, low, high))  # those that got an interval
            covered = len(low) and f"{np.mean((low <= truth) & (truth <= high)):.1%} | {np.median(high - low):.2f}"
            print(f"| {name} | {covered or 'no interval |'} |", flush=True)
    for widened in (False, True):
        false = np.mean(simulate(partial(log_rank_on_noise, widened=widened), repeats) < 0.05)
        print(f"Log-rank p under 0.05 in five folds on noise, {'widened' if widened else 'plain'}: {false:.1%}")

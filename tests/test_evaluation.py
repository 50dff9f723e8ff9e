"""Metrics against scikit-learn, and intervals against simulations whose truth is known."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn import metrics as peer

from slidebag.evaluation.intervals import Resampled, paired_difference, patient_weights, summarize
from slidebag.evaluation.metrics import binary_auc, decide, metrics, youden_threshold


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_metrics_equal_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    labels, weights = rng.integers(classes, size=60), rng.integers(0, 4, 60)
    probabilities = rng.integers(1, 5, (60, classes)) * np.linspace(1, 0.3, classes)  # ties, and a class seldom called
    probabilities /= probabilities.sum(1, keepdims=True)
    decided, options = decide(probabilities, None), {"sample_weight": weights, "average": "macro"}
    expected = [
        peer.roc_auc_score(
            labels, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr", **options
        ),
        peer.f1_score(labels, decided, **options),
        peer.accuracy_score(labels, decided, sample_weight=weights),
        peer.precision_score(labels, decided, zero_division=0, **options),
        peer.recall_score(labels, decided, **options),
    ]
    np.testing.assert_allclose(metrics(labels, probabilities, decided, weights[None].astype(float))[0], expected)


def test_a_missing_class_leaves_only_accuracy():
    values = metrics(np.ones(4, int), np.tile([0.2, 0.8], (4, 1)), np.ones(4, int), np.ones((1, 4)))[0]
    np.testing.assert_array_equal(values, [np.nan, np.nan, 1, np.nan, np.nan])


@pytest.mark.parametrize("seed", range(5))
def test_youden_threshold_reaches_the_best_point_of_the_roc_curve(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=40)
    scores = (rng.random(40) + 0.4 * labels).round(1)
    called = scores >= youden_threshold(labels, scores)
    false, true, _ = peer.roc_curve(labels, scores)
    assert called[labels == 1].mean() - called[labels == 0].mean() == pytest.approx((true - false).max())


def simulated(labels, runs, weights):
    weights = np.vstack([np.ones(len(labels)), weights])
    values = np.stack([np.tile(binary_auc(labels == 1, scores, weights)[:, None], 5) for scores in runs])
    return Resampled([(0, seed) for seed in range(len(runs))], values[:, 0], values[:, 1:])


def test_copies_of_a_patients_slide_do_not_narrow_the_interval():
    labels = np.arange(40) % 2
    scores = labels + np.random.default_rng(0).normal(size=40)
    once, fivefold = (
        summarize(simulated(labels.repeat(n), [scores.repeat(n)], patient_weights(list(np.arange(40).repeat(n)))))
        for n in (1, 5)
    )
    assert (once["auc_low"], once["auc_high"]) == pytest.approx((fivefold["auc_low"], fivefold["auc_high"]))


def test_intervals_cover_the_truth_about_95_times_in_100():
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    weights, single, paired = patient_weights(list(range(100)))[:300], [], []
    for _ in range(300):
        noise = rng.normal(size=100)
        auc = summarize(simulated(labels, [labels + noise], weights))
        single.append(auc["auc_low"] <= norm.cdf(1 / np.sqrt(2)) <= auc["auc_high"])
        # Two equally good methods, each with its own quirks on these patients and its own luck with each seed.
        methods = [
            [labels * rng.normal(1, 0.3) + noise + quirks for _ in range(4)] for quirks in rng.normal(0, 0.5, (2, 100))
        ]
        _, low, high = paired_difference(*(simulated(labels, runs, weights) for runs in methods))
        paired.append(low <= 0 <= high)
    assert 0.91 <= np.mean(single) <= 0.98
    assert 0.92 <= np.mean(paired) <= 0.99

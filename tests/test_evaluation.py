"""Metrics against scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics as peer

from slidebag.targets.classification.metrics import metrics, youden_threshold


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_metrics_equal_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    labels, weights = rng.integers(classes, size=60), rng.integers(0, 4, 60)
    probabilities = rng.integers(1, 5, (60, classes)) * np.linspace(1, 0.3, classes)  # ties, and a class seldom called
    probabilities /= probabilities.sum(1, keepdims=True)
    decided, options = probabilities.argmax(1), {"sample_weight": weights, "average": "macro"}
    detected = [1] if classes == 2 else range(classes)
    expected = [
        peer.roc_auc_score(
            labels, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr", **options
        ),
        peer.f1_score(labels, decided, **options),
        peer.accuracy_score(labels, decided, sample_weight=weights),
        peer.precision_score(labels, decided, zero_division=0, **options),
        peer.recall_score(labels, decided, **options),
        peer.recall_score(labels, decided, sample_weight=weights, average="binary" if classes == 2 else "macro"),
        np.mean([peer.recall_score(labels != each, decided != each, sample_weight=weights) for each in detected]),
    ]
    np.testing.assert_allclose(metrics(labels, probabilities, decided, weights[None].astype(float))[0], expected)


def test_a_missing_class_leaves_only_accuracy_and_the_other_classs_rate():
    values = metrics(np.ones(4, int), np.tile([0.2, 0.8], (4, 1)), np.ones(4, int), np.ones((1, 4)))[0]
    np.testing.assert_array_equal(values, [np.nan, np.nan, 1, np.nan, np.nan, 1, np.nan])


@pytest.mark.parametrize("seed", range(5))
def test_youden_threshold_reaches_the_best_point_of_the_roc_curve(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=40)
    scores = (rng.random(40) + 0.4 * labels).round(1)
    called = scores >= youden_threshold(labels, scores)
    false, true, _ = peer.roc_curve(labels, scores)
    assert called[labels == 1].mean() - called[labels == 0].mean() == pytest.approx((true - false).max())

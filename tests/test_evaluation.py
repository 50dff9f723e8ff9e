"""Metrics against scikit-learn, SciPy and scikit-survival."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics as peer
from sklearn.calibration import _sigmoid_calibration
from sksurv.compare import compare_survival
from sksurv.linear_model.coxph import CoxPHOptimizer
from sksurv.metrics import concordance_index_censored
from sksurv.nonparametric import nelson_aalen_estimator
from sksurv.util import Surv

from slidebag.targets.classification.decisions import calibrated, platt_scaling, sensitive_threshold, youden_threshold
from slidebag.targets.classification.metrics import metrics
from slidebag.targets.regression import metrics as regression
from slidebag.targets.survival import metrics as survival
from slidebag.targets.survival.events import cumulative_hazard
from slidebag.targets.survival.objectives import ProportionalHazards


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
        np.mean(
            [peer.average_precision_score(labels == n, probabilities[:, n], sample_weight=weights) for n in detected]
        ),
        peer.brier_score_loss(labels, probabilities, sample_weight=weights),
    ]
    np.testing.assert_allclose(metrics(labels, probabilities, decided, weights[None].astype(float))[0], expected)


def test_a_missing_class_leaves_only_accuracy_brier_and_the_other_classs_rate():
    values = metrics(np.ones(4, int), np.tile([0.2, 0.8], (4, 1)), np.ones(4, int), np.ones((1, 4)))[0]
    np.testing.assert_allclose(values, [np.nan, np.nan, 1, np.nan, np.nan, 1, np.nan, np.nan, 0.04])


@pytest.mark.parametrize("seed", range(5))
def test_youden_threshold_reaches_the_best_point_of_the_roc_curve(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=40)
    scores = (rng.random(40) + 0.4 * labels).round(1)
    called = scores >= youden_threshold(labels, scores)
    false, true, _ = peer.roc_curve(labels, scores)
    assert called[labels == 1].mean() - called[labels == 0].mean() == pytest.approx((true - false).max())


@pytest.mark.parametrize("wanted", [0.5, 0.7, 0.95, 1])
def test_a_wanted_sensitivity_is_met_with_the_best_specificity(wanted):
    rng = np.random.default_rng(0)
    positive = np.arange(60) < 10
    scores = (rng.random(60) + 0.4 * positive).round(1)
    called = scores >= sensitive_threshold(positive, scores, wanted)
    false, true, _ = peer.roc_curve(positive, scores, drop_intermediate=False)
    first = np.argmax(true >= wanted)
    assert (called[positive].mean(), called[~positive].mean()) == pytest.approx((true[first], false[first]))


@pytest.mark.parametrize("shift", [1, 20], ids=["overlapping", "separated"])
def test_calibration_of_two_classes_is_scikit_learns(shift):
    labels = 1 * (np.arange(50) < 15)
    odds = np.random.default_rng(0).normal(shift * (labels - 0.5))
    slope, intercept = _sigmoid_calibration(odds, labels)
    probabilities = expit(np.outer(odds, [-1, 1]))
    found = calibrated(probabilities, platt_scaling(labels, probabilities))
    np.testing.assert_allclose(found[:, 1], expit(-slope * odds - intercept), atol=1e-4)


def test_calibration_recovers_true_probabilities_and_reverses_no_ranking():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    overconfident = softmax(3 * logits + [2, 0, 0], axis=1)
    found = calibrated(overconfident, platt_scaling(labels, overconfident))
    assert abs(found - softmax(logits, axis=1)).mean() < 0.015
    assert platt_scaling(labels, softmax(-logits, axis=1)).scale > 0


@pytest.mark.parametrize("seed", range(5))
def test_regression_metrics_equal_scipys_on_the_resample(seed):
    rng = np.random.default_rng(seed)
    values, weights = 1e6 + rng.integers(6, size=40), rng.integers(0, 4, 40)
    predicted = values + rng.integers(4, size=40) / 2
    drawn = values.repeat(weights), predicted.repeat(weights)
    expected = stats.pearsonr(*drawn)[0], stats.spearmanr(*drawn)[0], peer.mean_absolute_error(*drawn)
    np.testing.assert_allclose(regression.metrics(values, predicted, weights[None] * 1.0)[0], expected)
    assert np.isnan(regression.metrics(values, np.full(40, 0.1), weights[None] * 1.0)[0, :2]).all()


def followed_up(seed, count=50):
    """Times, risks and both kinds of ending tie often."""
    rng = np.random.default_rng(seed)
    return rng.integers(8, size=count) * 1.0, rng.random(count) < 0.6, rng.integers(6, size=count) * 1.0


@pytest.mark.parametrize("seed", range(8))
def test_the_c_index_and_the_log_rank_test_equal_scikit_survivals(seed):
    (times, events, risks), weights = followed_up(seed), np.random.default_rng(seed).integers(0, 4, (3, 50))
    risks += seed % 2 * np.linspace(0, 1, 50)
    followed = np.stack([times, events], axis=1)
    expected = [concordance_index_censored(events.repeat(n), times.repeat(n), risks.repeat(n))[0] for n in weights]
    np.testing.assert_allclose(survival.c_index(followed, risks, weights), expected)
    chi_square, chance = compare_survival(Surv.from_arrays(events, times), risks > 2)
    assert survival.log_rank(followed, 1 * (risks > 2), crossed=False) == pytest.approx(chance)
    assert survival.log_rank(followed, 1 * (risks > 2), crossed=True) == pytest.approx(stats.chi2.sf(chi_square / 2, 1))


def test_no_comparable_pair_and_one_risk_group_give_no_number():
    followed = np.array([[1.0, 0], [2, 1], [2, 1]])
    assert np.isnan(survival.c_index(followed, np.arange(3.0), np.ones((1, 3)))).all()
    assert np.isnan(survival.log_rank(followed, np.ones(3, int), crossed=False))


def test_the_survival_loss_starts_down_the_gradient_of_coxs():
    times, events, _ = followed_up(0)
    hazards = cumulative_hazard(list(zip(times, events, strict=True)), times)
    steps, expected = nelson_aalen_estimator(events, times)
    np.testing.assert_allclose(hazards, expected[np.searchsorted(steps, times)])
    risks, labels = torch.zeros(50, 1, dtype=torch.double, requires_grad=True), np.stack([hazards, events], axis=1)
    sum(map(ProportionalHazards().loss, risks, torch.from_numpy(labels), strict=True)).backward()
    cox = CoxPHOptimizer(np.eye(50), events, times, np.zeros(50), ties="breslow")
    cox.update(np.zeros(50))
    np.testing.assert_allclose(risks.grad[:, 0] / 50, cox.gradient, atol=1e-9)
    value = ProportionalHazards().loss(torch.tensor([[0.7], [0.7]]), torch.tensor([0.3, 1]))
    assert value.item() == pytest.approx(0.3 * np.exp(0.7) - 0.7, abs=1e-6)

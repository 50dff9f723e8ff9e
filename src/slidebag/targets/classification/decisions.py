"""Calibration and operating points, from validation predictions."""

from math import ceil

import numpy as np

from slidebag.targets.rules import Policy, Rule

LEAST_SCALE = 0.01  # so that calibration never reverses a ranking, however the validation slides fall


def fit_rule(policy: Policy, labels: np.ndarray, probabilities: np.ndarray, positive: int) -> Rule:
    """A threshold is on the calibrated probabilities."""
    rule = platt_scaling(labels, probabilities) if policy.calibrate else Rule()
    scores = calibrated(probabilities, rule)
    if policy.aim == "youden":
        return rule.model_copy(update={"threshold": youden_threshold(labels, scores[:, 1])})
    if policy.aim == "threshold":
        return rule.model_copy(update={"threshold": policy.level, "output": positive})
    if policy.aim == "sensitivity":
        threshold = sensitive_threshold(labels == positive, scores[:, positive], policy.level)
        return rule.model_copy(update={"threshold": threshold, "output": positive})
    return rule


def platt_scaling(labels: np.ndarray, probabilities: np.ndarray) -> Rule:
    """Platt (1999), for any number of classes: softmax(scale × log p + shift), fitted by cross-entropy.

    A bag of a class with n bags counts as (n + 1) / (n + 2) of one, so bags that are all ranked rightly still leave
    doubt. The shifts undo balanced sampling.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    logs, count = _logs(probabilities), probabilities.shape[1]
    doubt = 1 / (np.bincount(labels)[labels, None] + 2)
    wanted = np.where(labels[:, None] == np.arange(count), 1 - doubt, doubt / (count - 1))

    def misfit(fitted: np.ndarray) -> tuple[float, np.ndarray]:
        found = log_softmax(fitted[0] * logs + fitted[1:], axis=1)
        excess = np.exp(found) - wanted
        return -(wanted * found).sum(), np.append((excess * logs).sum(), excess.sum(axis=0))

    bounds = [(LEAST_SCALE, None), *[(None, None)] * count]
    scale, *shift = minimize(misfit, np.append(1.0, np.zeros(count)), jac=True, bounds=bounds, tol=1e-12).x.tolist()
    return Rule(scale=scale, shift=tuple(shift))


def calibrated(probabilities: np.ndarray, rule: Rule) -> np.ndarray:
    if rule.shift is None:
        return probabilities
    logits = rule.scale * _logs(probabilities) + rule.shift
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def youden_threshold(labels: np.ndarray, scores: np.ndarray) -> float:
    """The cut with the largest sensitivity + specificity."""
    values = np.unique(scores)
    positive, negative = np.sort(scores[labels == 1]), np.sort(scores[labels == 0])
    index = np.searchsorted(negative, values) * len(positive) - np.searchsorted(positive, values) * len(negative)
    return _just_under(values[index.argmax()], scores)


def sensitive_threshold(positive: np.ndarray, scores: np.ndarray, wanted: float) -> float:
    """The highest cut that finds at least this share of the positives."""
    needed = max(1, ceil(round(wanted * positive.sum(), 9)))
    return _just_under(np.sort(scores[positive])[-needed], scores)


def _just_under(score: float, scores: np.ndarray) -> float:
    """Midway to the next lower one."""
    lower = max(scores[scores < score], default=score)
    middle = (score + lower) / 2
    return float(middle if middle > lower else score)


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, np.finfo(float).tiny))

"""Noticing that a cohort's labels follow its centres, so that a model could score well by telling centres apart."""

from collections import Counter

from slidebag.cohorts.samples import Sample

STRONG = 0.3


def center_warning(name: str, samples: list[Sample]) -> str | None:
    """Cramér's V over patients, less what chance alone would give, if it is both large and unlikely to be chance."""
    pairs = [(center, label) for _, center, label in {(s.patient, s.center, s.label) for s in samples if s.center}]
    joint, centers, labels = Counter(pairs), Counter(c for c, _ in pairs), Counter(label for _, label in pairs)
    if min(len(centers), len(labels)) < 2:
        return None
    chi_square = len(pairs) * (sum(n * n / centers[center] / labels[label] for (center, label), n in joint.items()) - 1)
    freedom = (len(centers) - 1) * (len(labels) - 1)
    strength = (max(0, chi_square - freedom) / len(pairs) / (min(len(centers), len(labels)) - 1)) ** 0.5
    if strength < STRONG or chi_square < freedom + 3 * (2 * freedom) ** 0.5:
        return None
    return f"In {name}'s training data the label follows the centre (Cramér's V {strength:.2f}): see results by centre."

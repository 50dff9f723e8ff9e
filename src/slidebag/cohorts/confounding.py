"""Noticing that a cohort's labels follow its centres, so that a model could score well by telling centres apart."""

from collections import Counter

from slidebag.cohorts.samples import Sample
from slidebag.config.schema import CohortConfig

STRONG = 0.3


def center_warning(name: str, config: CohortConfig, samples: list[Sample]) -> str | None:
    """Cramér's V over patients, less what chance alone would give, if it is both large and unlikely to be chance."""
    strata = config.target.strata([sample.label for sample in samples])
    patients = {(sample.patient, sample.center, strata[sample.label]) for sample in samples if sample.center}
    pairs = [(center, stratum) for _, center, stratum in patients]
    joint, centers, labels = Counter(pairs), Counter(c for c, _ in pairs), Counter(label for _, label in pairs)
    if min(len(centers), len(labels)) < 2:
        return None
    chi_square = len(pairs) * (sum(n * n / centers[center] / labels[label] for (center, label), n in joint.items()) - 1)
    freedom = (len(centers) - 1) * (len(labels) - 1)
    strength = (max(0, chi_square - freedom) / len(pairs) / (min(len(centers), len(labels)) - 1)) ** 0.5
    if strength < STRONG or chi_square < freedom + 3 * (2 * freedom) ** 0.5:
        return None
    found = (
        f"In {name}'s training data the label follows the centre (Cramér's V {strength:.2f}): see results by centre."
    )
    if config.group_folds or config.holdout_center or config.test_fraction == 0:
        return found
    return f"{found} `group_folds: center` tests on centres that a model has not met."

"""Dividing a cohort by patient into training, validation and test slides."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from slidebag.cohorts.center_folds import tested_by_center
from slidebag.cohorts.given_splits import PARTS, Fold, from_columns, from_files
from slidebag.cohorts.ledger import Ledger
from slidebag.cohorts.samples import Sample
from slidebag.config.schema import CohortConfig
from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.naming.spelling import value_key
from slidebag.targets.base import Target

DEFAULT_FOLDS = 5


def make_folds(
    config: CohortConfig, target: Target, samples: list[Sample], ledger: Ledger, notes: list[str]
) -> list[Fold]:
    outer = _outer_folds(config, samples, ledger, notes)
    names = [Path(fold.name).name for fold in outer]
    folds = [fold if fold.val else _with_validation(fold, config.val_fraction, ledger, names) for fold in outer]
    # A cohort that is tested elsewhere says so, or has a split column that names no test slide.
    untested = not any(fold.test for fold in folds) and not (config.test_fraction or config.folds or config.splits)
    gaps = [gap for fold in folds for gap in _gaps(fold, PARTS[:2] if untested else PARTS, target)]
    if gaps and target.advice:
        gaps = [f"{config.clinical or config.samples}: {target.advice}"]
    elif gaps and config.holdout_center:
        gaps.append("Where one centre is too little to test on, `group_folds: center` holds out several at a time.")
    raise_all([*gaps, *(leak for fold in folds for leak in _leaks(fold))])
    return folds


def _outer_folds(config: CohortConfig, samples: list[Sample], ledger: Ledger, notes: list[str]) -> list[Fold]:
    def holding_out(name: str, test: list[Sample]) -> Fold:
        held = {sample.id for sample in test}
        return Fold(name, [sample for sample in samples if sample.id not in held], [], test)

    if config.splits:
        return from_files(config, samples, notes)
    if config.holdout_center:
        return [holding_out(f"centre {name} held out", _at_center(name, samples)) for name in config.holdout_center]
    if config.group_folds:
        tests = tested_by_center(config, samples, ledger, DEFAULT_FOLDS)
        return [holding_out(f"fold {n} of {len(tests)}, by centre", test) for n, test in enumerate(tests, start=1)]
    if config.test_fraction == 0:
        return [holding_out("0% test split", [])]
    if share := config.test_fraction:
        name = f"{share:.0%} test split"
        return [holding_out(name, ledger.assign(f"test {share}", samples, {"train": 1 - share, "test": share})["test"])]
    if not config.folds and (folds := from_columns(config, samples, notes)):
        return folds
    count = config.folds or DEFAULT_FOLDS
    parts = ledger.assign(f"{count} folds", samples, {str(number): 1 / count for number in range(1, count + 1)})
    return [holding_out(f"fold {number} of {count}", test) for number, test in parts.items()]


def _at_center(name: str, samples: list[Sample]) -> list[Sample]:
    if chosen := [sample for sample in samples if value_key(sample.center) == value_key(name)]:
        return chosen
    centers = sorted({sample.center for sample in samples} - {""})
    raise SlidebagError(f"holdout_center: {unknown('centre', name, centers)} Centres come from the `center` column.")


def _with_validation(fold: Fold, share: float, ledger: Ledger, all_names: list[str]) -> Fold:
    """A file's name must not decide who validates, or renaming it would change the results."""
    prefix, name = f"validation {share} of ", Path(fold.name).name
    if fold.salt:
        ledger.follow_rename(prefix, name, all_names, fold.train)
    parts = ledger.assign(prefix + name, fold.train, {"train": 1 - share, "val": share}, prefix + (fold.salt or name))
    return Fold(fold.name, parts["train"], parts["val"], fold.test)


def _gaps(fold: Fold, parts: tuple[str, ...], target: Target) -> Iterator[str]:
    for part in parts:
        if lacking := target.lacks([sample.label for sample in getattr(fold, part)]):
            yield f"{fold.name}: the {part} part has {lacking}"


def _leaks(fold: Fold) -> Iterator[str]:
    sides = defaultdict(list)
    for part in PARTS:
        for patient in {sample.patient for sample in getattr(fold, part)}:
            sides[patient].append(part)
    if leaks := sorted(f"{patient} ({' and '.join(parts)})" for patient, parts in sides.items() if len(parts) > 1):
        yield (
            f"{fold.name}: these patients are on both sides of the split: {listing(leaks, 100)}. "
            "Move all of a patient's slides into one part."
        )

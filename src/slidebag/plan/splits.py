"""Dividing a cohort by patient into training, validation and test slides."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.files import read_json, write_json
from slidebag.plan.config import CohortConfig
from slidebag.plan.samples import Sample
from slidebag.plan.sheets import folded, read_sheet
from slidebag.plan.slide_files import stem
from slidebag.plan.specs import digest

DEFAULT_FOLDS = 5
PARTS = ("train", "val", "test")
PART_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
PART_NAMES |= {"val": "val", "valid": "val", "validation": "val"}


@dataclass(frozen=True)
class Fold:
    name: str
    train: list[Sample]
    val: list[Sample]
    test: list[Sample]


class Ledger:
    """Random, stratified draws that never take back an answer.

    No rule without memory is both exactly stratified and stable, so the answers are kept in a file: a known patient
    stays put, and a new one joins the part that is shortest of their class.
    """

    def __init__(self, path: Path, seed: int) -> None:
        self.path, self.seed = path, seed
        self.draws: dict[str, dict[str, str]] = read_json(path) if path.exists() else {}

    def draw(self, purpose: str, samples: list[Sample], shares: dict[str, float]) -> dict[str, list[Sample]]:
        parts = self.draws.setdefault(f"{purpose}, seed {self.seed}", {})
        labels = defaultdict(set)
        for sample in samples:
            labels[folded(sample.patient)].add(sample.label)
        counts = Counter((frozenset(labels[patient]), parts[patient]) for patient in labels if patient in parts)
        sizes = Counter(parts[patient] for patient in labels if patient in parts)
        for patient in sorted(labels.keys() - parts.keys(), key=lambda name: digest([self.seed, purpose, name])):
            stratum = frozenset(labels[patient])
            total = 1 + sum(counts[stratum, part] for part in shares)
            need = {
                part: (not counts[stratum, part], share * total - counts[stratum, part], -sizes[part])
                for part, share in shares.items()
            }
            parts[patient] = max(need, key=need.__getitem__)
            counts[stratum, parts[patient]] += 1
            sizes[parts[patient]] += 1
        return {part: [sample for sample in samples if parts[folded(sample.patient)] == part] for part in shares}

    def save(self) -> None:
        if self.draws:
            write_json(self.path, self.draws)


def make_folds(config: CohortConfig, samples: list[Sample], ledger: Ledger, notes: list[str]) -> list[Fold]:
    folds = [_with_validation(fold, config, ledger) for fold in _outer_folds(config, samples, ledger, notes)]
    raise_all(problem for fold in folds for problem in _problems(fold, {sample.label for sample in samples}))
    return folds


def _outer_folds(config: CohortConfig, samples: list[Sample], ledger: Ledger, notes: list[str]) -> list[Fold]:
    def holding_out(name: str, test: list[Sample]) -> Fold:
        held = {sample.id for sample in test}
        return Fold(name, [sample for sample in samples if sample.id not in held], [], test)

    if config.splits:
        return [_from_file(path, samples, notes) for path in config.splits]
    if config.holdout_center:
        return [holding_out(f"centre {name} held out", _at_center(name, samples)) for name in config.holdout_center]
    if share := config.test_fraction:
        name = f"{share:.0%} test split"
        return [holding_out(name, ledger.draw(f"test {share}", samples, {"train": 1 - share, "test": share})["test"])]
    if not config.folds and any(sample.split for sample in samples):
        return [_from_column(config, samples)]
    count = config.folds or DEFAULT_FOLDS
    parts = ledger.draw(f"{count} folds", samples, {str(number): 1 / count for number in range(1, count + 1)})
    return [holding_out(f"fold {number} of {count}", test) for number, test in parts.items()]


def _at_center(name: str, samples: list[Sample]) -> list[Sample]:
    if chosen := [sample for sample in samples if folded(sample.center) == folded(name)]:
        return chosen
    centers = sorted({sample.center for sample in samples} - {""})
    raise SlidebagError(f"holdout_center: {unknown('centre', name, centers)} Centres come from the `center` column.")


def _from_column(config: CohortConfig, samples: list[Sample]) -> Fold:
    raise_all(
        f"{config.samples}: slide '{sample.id}' has the split '{sample.split}'. Write train, val or test."
        for sample in samples
        if folded(sample.split) not in PART_NAMES
    )
    parts = ([sample for sample in samples if PART_NAMES[folded(sample.split)] == part] for part in PARTS)
    return Fold(str(config.samples or "the synthetic split"), *parts)


def _from_file(path: Path, samples: list[Sample], notes: list[str]) -> Fold:
    """CLAM's `splits_<k>.csv`: a column of slide ids for each part."""
    rows = read_sheet(path, [("train",), ("test",)])
    listed = [{stem(row.cells.get(part, "")) for row in rows} - {""} for part in PARTS]
    if {name.lower() for name in listed[0]} <= {"true", "false"}:
        raise SlidebagError(f"{path} lists no training slides. Give CLAM's splits_<k>.csv, not its `_bool` form.")
    known, everything = {sample.id for sample in samples}, set.union(*listed)
    if absent := everything - known:
        tested = len(listed[2] - known)
        notes.append(f"{path.name} lists {len(absent)} slides that the cohort lacks, {tested} of them test slides.")
    if unused := known - everything:
        notes.append(f"{path.name} leaves {len(unused)} of the cohort's slides unused.")
    return Fold(str(path), *([sample for sample in samples if sample.id in names] for names in listed))


def _with_validation(fold: Fold, config: CohortConfig, ledger: Ledger) -> Fold:
    if fold.val:
        return fold
    share = config.val_fraction
    parts = ledger.draw(f"validation {share} of {Path(fold.name).name}", fold.train, {"train": 1 - share, "val": share})
    return Fold(fold.name, parts["train"], parts["val"], fold.test)


def _problems(fold: Fold, labels: set[str]) -> list[str]:
    sides, problems = defaultdict(list), []
    for part in PARTS:
        samples = getattr(fold, part)
        for patient in {sample.patient for sample in samples}:
            sides[patient].append(part)
        if absent := labels - {sample.label for sample in samples}:
            problems.append(
                f"{fold.name}: the {part} part has no slide labelled {listing(sorted(absent))}. Every part needs "
                "every class: add patients, use fewer folds, or merge or drop the class with `relabel`."
            )
    if leaks := sorted(f"{patient} ({' and '.join(parts)})" for patient, parts in sides.items() if len(parts) > 1):
        problems.append(
            f"{fold.name}: these patients are on both sides of the split: {listing(leaks, 100)}. "
            "Move all of a patient's slides into one part."
        )
    return problems

"""A cohort as the planner sees it: slides, classes, folds and shards."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from math import ceil, log2

from slidebag.dataset_names import DATASETS
from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.plan.config import CohortConfig
from slidebag.plan.confounding import center_warning
from slidebag.plan.fingerprints import Fingerprints
from slidebag.plan.given_splits import Fold
from slidebag.plan.labels import positive_class
from slidebag.plan.ledger import Ledger
from slidebag.plan.paths import SPLITS
from slidebag.plan.roster import CLASSES, roster
from slidebag.plan.samples import Sample, read_samples
from slidebag.plan.spelling import folded, value_key
from slidebag.plan.splits import make_folds

SHARD_BYTES, SHARD_SLIDES = 16 << 30, 256
MOST_CLASSES = 100
SYNTHETIC_NOTE = "Synthetic data: slides drawn by slidebag's generator, not real tissue."


class Cohort:
    def __init__(self, name: str, config: CohortConfig, fingerprints: Fingerprints) -> None:
        self.name, self.config = name, config
        self.notes = [config.note] if config.note else []
        self.excluded: dict[str, str] = {}
        self.problems: list[str] = []
        if config.synthetic:
            self.samples = roster(config.synthetic)
            self.notes.insert(0, SYNTHETIC_NOTE)
        else:
            _require_fetched(name, config)
            listed = read_samples(config, fingerprints)
            self.samples, self.excluded, self.problems = listed.samples, listed.excluded, listed.problems
            self.notes += listed.notes
            if all(sample.patient == sample.id for sample in self.samples):
                self.notes.append(f"Each slide of {name} counts as a patient of its own.")
        if self.excluded and not self.problems:
            self.notes.append(f"The config leaves {len(self.excluded)} slides out of {name}.")
        if config.published_slides and not self.is_as_published:
            self.notes.append(
                f"{name} has only {len(self.samples)} of the data set's {config.published_slides} slides."
            )
        self.size = sum(sample.size for sample in self.samples)
        self.largest = max(sample.size for sample in self.samples)
        self.ledger = Ledger(SPLITS / f"{name}.json", config.split_seed)

    @cached_property
    def classes(self) -> list[str]:
        """In the config's order, or else alphabetical."""
        labels = {value_key(sample.label): sample.label for sample in self.samples}
        given = self.config.classes or (self.config.synthetic and CLASSES[self.config.synthetic.task])
        order = [value_key(name) for name in given or sorted(labels.values(), key=folded)]
        if sorted(order) != sorted(labels):
            raise SlidebagError(
                f"cohorts.{self.name}.classes must list each of the sheet's labels once: {listing(labels.values())}."
            )
        if not 2 <= len(order) <= MOST_CLASSES:
            raise SlidebagError(
                f"{self.config.samples} has {len(order)} different labels ({listing(labels.values(), 5)}), but "
                f"training takes 2 to {MOST_CLASSES} classes. Check the label column."
            )
        return [labels[name] for name in order]

    @property
    def positive(self) -> int:
        return positive_class(self.classes, ordered_by_user=bool(self.config.classes))

    def class_numbers(self, samples: list[Sample]) -> list[int]:
        """The position of each slide's label among this cohort's classes. The slides may be another cohort's."""
        numbers = {value_key(name): number for number, name in enumerate(self.classes)}
        raise_all(
            f"{unknown('label', label, self.classes)} Map it to one of {self.name}'s classes with `relabel`."
            for label in {sample.label for sample in samples}
            if value_key(label) not in numbers
        )
        return [numbers[value_key(sample.label)] for sample in samples]

    @cached_property
    def folds(self) -> list[Fold]:
        assert self.classes  # a wrong label column is the clearer complaint
        notes: list[str] = []
        folds = make_folds(self.config, self.samples, self.ledger, notes)
        warning = center_warning(self.name, _union(fold.train + fold.val for fold in folds))
        self.notes += notes + ([warning] if warning else [])
        return folds

    @property
    def is_split(self) -> bool:
        """False for a cohort that serves only as an external test set."""
        return "folds" in vars(self)

    @property
    def is_as_published(self) -> bool:
        """Whether it is near enough the size of the papers' data set to be shown beside their values."""
        size = self.config.published_slides
        return size is not None and len(self.samples) >= 0.8 * size

    @cached_property
    def training(self) -> list[Sample]:
        return _union(fold.train for fold in self.folds)

    @cached_property
    def development(self) -> list[Sample]:
        """The slides that some fold trains or validates on."""
        return _union(fold.train + fold.val for fold in self.folds)

    @cached_property
    def tested(self) -> list[Sample]:
        return _union(fold.test for fold in self.folds)

    @cached_property
    def is_cross_validated(self) -> bool:
        """Whether one fold's test slides help to train another's."""
        return not {sample.id for sample in self.tested}.isdisjoint(sample.id for sample in self.development)

    @cached_property
    def test_groups(self) -> list[list[Sample]]:
        """All test slides. Those that no fold trains on are a group apart, so that training never waits for them."""
        seen = {sample.id for sample in self.development}
        only_tested = [sample for sample in self.tested if sample.id not in seen]
        return [only_tested] if len(only_tested) == len(self.tested) else [only_tested, self.development]


def _require_fetched(name: str, config: CohortConfig) -> None:
    sheet = config.samples
    if sheet and sheet.name == "samples.csv" and not sheet.exists():
        for dataset in DATASETS:
            if dataset in (name, sheet.parent.name):
                command = shlex.join(["slidebag", "fetch", dataset, "--to", str(sheet.parent)])
                raise SlidebagError(f"{sheet} is not here yet. Download the data set, or index your copy: {command}")


def _union(groups: Iterable[list[Sample]]) -> list[Sample]:
    return list({sample.id: sample for group in groups for sample in group}.values())


def shards(samples: list[Sample]) -> list[list[Sample]]:
    """Portions of one job each. A slide's key decides its shard, so a new slide disturbs only one."""
    wanted = max(1, sum(sample.size for sample in samples) / SHARD_BYTES, len(samples) / SHARD_SLIDES)
    count, groups = 2 ** ceil(log2(wanted)), defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.key):
        groups[int(sample.key[:8], 16) % count].append(sample)
    return list(groups.values())

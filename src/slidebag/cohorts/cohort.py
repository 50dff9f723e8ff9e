"""A cohort as the planner sees it: slides, a target, and folds."""

import shlex
from collections.abc import Iterable
from functools import cached_property

from slidebag.cohorts.confounding import center_warning
from slidebag.cohorts.given_splits import Fold
from slidebag.cohorts.ledger import Ledger
from slidebag.cohorts.roster import CLASSES, roster
from slidebag.cohorts.samples import Sample, read_samples
from slidebag.cohorts.slide_sets import SlideSet
from slidebag.cohorts.splits import make_folds
from slidebag.config.schema import CohortConfig
from slidebag.dataset_names import DATASETS
from slidebag.errors import SlidebagError
from slidebag.store.fingerprints import Fingerprints
from slidebag.store.paths import SPLITS
from slidebag.targets.base import TARGETS, Target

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
        self.ledger = Ledger(SPLITS / f"{name}.json", config.split_seed, lambda label: self.target.stratum(label))

    @cached_property
    def target(self) -> Target:
        order = self.config.classes or (CLASSES[self.config.synthetic.task] if self.config.synthetic else None)
        labels = (sample.label for sample in self.samples)
        return TARGETS.default.parse(labels, order, f"cohorts.{self.name}", self.config.samples)

    def values(self, samples: Iterable[Sample]) -> list[int]:
        """Of this cohort's target. The slides may be another cohort's."""
        return self.target.values([sample.label for sample in samples], self.name)

    @cached_property
    def folds(self) -> list[Fold]:
        assert self.target  # a wrong label column is the clearer complaint
        notes: list[str] = []
        folds = make_folds(self.config, self.samples, self.ledger, notes)
        warning = center_warning(self.name, SlideSet(*(fold.train + fold.val for fold in folds)).samples)
        self.notes += notes + ([warning] if warning else [])
        return folds

    @cached_property
    def val_sets(self) -> list[SlideSet]:
        return [SlideSet(fold.val) for fold in self.folds]

    @cached_property
    def test_sets(self) -> list[SlideSet]:
        return [SlideSet(fold.test) for fold in self.folds]

    @property
    def has_slides_behind(self) -> bool:
        """Whether its features are imported, and it has their slides too."""
        return bool(self.config.features and self.config.slides)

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
    def whole(self) -> SlideSet:
        return SlideSet(self.samples)

    @cached_property
    def training(self) -> SlideSet:
        return SlideSet(*(fold.train for fold in self.folds))

    @cached_property
    def validated(self) -> SlideSet:
        return SlideSet(*self.val_sets)

    @cached_property
    def development(self) -> SlideSet:
        """The slides that some fold trains or validates on."""
        return SlideSet(self.training, self.validated)

    @cached_property
    def tested(self) -> SlideSet:
        return SlideSet(*self.test_sets)

    @cached_property
    def is_cross_validated(self) -> bool:
        """Whether one fold's test slides help to train another's."""
        return not {sample.id for sample in self.tested}.isdisjoint(sample.id for sample in self.development)

    @cached_property
    def test_groups(self) -> list[SlideSet]:
        """All test slides. Those that no fold trains on are a group apart, so that training never waits for them."""
        seen = {sample.id for sample in self.development}
        only_tested = SlideSet(sample for sample in self.tested if sample.id not in seen)
        return [only_tested] if len(only_tested) == len(self.tested) else [only_tested, self.development]


def _require_fetched(name: str, config: CohortConfig) -> None:
    sheet = config.samples
    if sheet and sheet.name == "samples.csv" and not sheet.exists():
        for dataset in DATASETS:
            if dataset in (name, sheet.parent.name):
                command = shlex.join(["slidebag", "fetch", dataset, "--to", str(sheet.parent)])
                raise SlidebagError(f"{sheet} is not here yet. Download the data set, or index your copy: {command}")

"""A cohort as the planner sees it: slides, a target, and folds."""

import shlex
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

from slidebag.cohorts.confounding import center_warning
from slidebag.cohorts.given_splits import Fold
from slidebag.cohorts.ledger import Ledger
from slidebag.cohorts.roster import CLASSES, roster
from slidebag.cohorts.samples import Sample, read_samples
from slidebag.cohorts.slide_sets import SlideSet
from slidebag.cohorts.splits import make_folds
from slidebag.cohorts.units import Bagged, bagged, conflicts
from slidebag.config.schema import CohortConfig
from slidebag.dataset_names import DATASETS
from slidebag.errors import SlidebagError
from slidebag.store.fingerprints import Fingerprints
from slidebag.store.paths import SPLITS
from slidebag.targets.base import Target

SYNTHETIC_NOTE = "Synthetic data: slides drawn by slidebag's generator, not real tissue."


class Cohort:
    def __init__(self, name: str, config: CohortConfig, fingerprints: Fingerprints, has_kin: bool = False) -> None:
        self.name, self.config = name, config
        self.notes = [config.note] if config.note else []
        self.excluded: dict[str, str] = {}
        self.problems: list[str] = []
        if config.synthetic:
            self.samples = roster(config.synthetic)
            self.notes.insert(0, SYNTHETIC_NOTE)
        else:
            _require_fetched(name, config)
            listed = read_samples(config, fingerprints, has_kin)
            self.samples, self.excluded, self.problems = listed.samples, listed.excluded, listed.problems
            self.notes += listed.notes
            self.problems += conflicts(self.samples, config.samples) if config.by_patient else []
            if all(sample.patient == sample.id for sample in self.samples):
                self.notes.append(f"Each slide of {name} counts as a patient of its own.")
        if self.excluded and not self.problems:
            self.notes.append(f"The config leaves {len(self.excluded)} slides out of {name}.")
        if config.published_slides and not self.is_as_published:
            self.notes.append(
                f"{name} has only {len(self.samples)} of the data set's {config.published_slides} slides."
            )
        self.size = sum(sample.size for sample in self.samples)
        self.largest = max(sum(slide.size for slide in bag.slides) for bag in self.bags(self.samples))
        self.ledger = Ledger(SPLITS / f"{name}.json", config.split_seed, config.target.strata)
        self.training_values = cache(self._training_values)

    @cached_property
    def target(self) -> Target:
        order = self.config.classes or (CLASSES[self.config.synthetic.task] if self.config.synthetic else None)
        labels, sheet = [sample.label for sample in self.samples], self.config.clinical or self.config.samples
        return self.config.target.parse(labels, order, f"cohorts.{self.name}", sheet)

    def bags(self, samples: Iterable[Sample]) -> list[Bagged]:
        """In this cohort's unit. Here and below, the slides may be another cohort's."""
        return bagged(samples, self.config.by_patient)

    def values(self, labelled: Iterable[Sample | Bagged]) -> list[Any]:
        """Of this cohort's target."""
        return self.target.values([each.label for each in labelled], self.name)

    def _training_values(self, fold: int) -> list[Any]:
        return self.values(self.bags(self.folds[fold].train))

    @cached_property
    def folds(self) -> list[Fold]:
        notes: list[str] = []
        folds = make_folds(self.config, self.target, self.samples, self.ledger, notes)
        seen = SlideSet(*(fold.train + fold.val for fold in folds)).samples
        self.notes += filter(None, [*notes, self.target.advice, center_warning(self.name, self.config, seen)])
        return folds

    @cached_property
    def training_sets(self) -> list[SlideSet]:
        return [SlideSet(fold.train) for fold in self.folds]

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
        return SlideSet(*self.training_sets)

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

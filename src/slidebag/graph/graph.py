"""The graph: the cohorts read so far, the jobs that take their slides to features, and what all jobs are handed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from slidebag import plugins
from slidebag.cohorts.cohort import Cohort
from slidebag.cohorts.roster import SynthesizeTask
from slidebag.cohorts.samples import Sample
from slidebag.cohorts.slide_sets import SlideSet
from slidebag.cohorts.units import Bagged
from slidebag.config.experiments import Experiment
from slidebag.config.schema import Config
from slidebag.errors import SlidebagError, raise_all
from slidebag.graph.jobs import Inputs, Job
from slidebag.graph.resources import Load, load_of
from slidebag.records import digest, slug
from slidebag.store.fingerprints import Fingerprints
from slidebag.store.specs import Features, Normalizer, Tiling, Weights
from slidebag.store.tasks import FeatureTask, StainTask, Task, TileTask, WeightsTask
from slidebag.transforms.base import LearnedStain

SOURCES = ("samples", "synthetic", "slides", "features", "tiles", "exclude")  # the keys that say which slides


class Graph:
    def __init__(self, config: Config, problems: list[str] | None = None) -> None:
        self.config, self.problems = config, problems
        self.fingerprints = Fingerprints()
        self.cohorts: dict[str, Cohort] = {}
        self.in_use: set[str] = set()  # the cohorts that some output names
        self.external: set[tuple[Cohort, Cohort]] = set()  # trained on, and tested on
        self.jobs: dict[tuple[str, str], Job] = {}  # by step and name, each after all that it waits for
        self.manifests: dict[str, Any] = {}
        self.locations: dict[str, dict[str, Any]] = {key: {"path": str(path)} for key, path in plugins.in_use.items()}
        self._failures: dict[str, SlidebagError] = {}
        self._feature_jobs: dict[tuple[str, SlideSet], list[Job]] = {}
        self._stain_jobs: dict[str, Job] = {}
        self.splits, self.truth, self.bagged = cache(self._splits), cache(self._truth), cache(self._bagged)
        self._pool = cache(self._pooled)

    def cohort(self, name: str) -> Cohort:
        """Read on first use, so that a table needs only its own data."""
        if name not in self.cohorts and name not in self._failures:
            try:
                self.cohorts[name] = self._read_cohort(name)
            except SlidebagError as error:
                self._failures[name] = error
        if name in self._failures:
            raise self._failures[name]
        return self.cohorts[name]

    def _read_cohort(self, name: str) -> Cohort:
        cohort = Cohort(name, self.config.cohorts[name], self.fingerprints, has_kin=len(self.config.family(name)) > 1)
        if self.problems is None:
            raise_all(cohort.problems)
        else:
            self.problems += cohort.problems
        for sample in cohort.samples:
            place: dict[str, Any] = {
                "id": sample.id,
                "path": str(sample.path),
                "synthetic": bool(cohort.config.synthetic),
            }
            place |= {"mpp": sample.mpp, "tissue": sample.tissue and str(sample.tissue)}
            behind = {"slide": str(sample.slide)} if sample.slide else {}
            self.locations[sample.key] = self.locations.get(sample.key, {}) | place | behind
        return cohort

    def add(self, step: str, label: str, task: Task, inputs: Inputs, load: Load) -> Job:
        """Equal tasks are one job."""
        name = f"{slug(label)}-{task.key}"
        return self.jobs.setdefault((step, name), Job(step, name, task, inputs, load))

    def manifest(self, content: Any) -> str:
        key = digest(content)
        self.manifests[key] = content
        return key

    def listed(self, slides: SlideSet) -> str:
        """The manifest of their keys."""
        self.manifests[slides.key] = slides.keys
        return slides.key

    def _bagged(self, slides: SlideSet, trained_on: Cohort) -> str:
        """The manifest of the bags that they make for that cohort's models."""
        return self.manifest([bag.key for bag in trained_on.bags(slides)])

    def _splits(self, cohort: Cohort) -> list[str]:
        """For each fold, the manifest of its training and validation bags with what a run is taught of each."""

        def labelled(samples: list[Sample], fold: int) -> list[tuple[str, Any]]:
            bags = cohort.bags(samples)
            taught = cohort.target.taught(cohort.values(bags), cohort.training_values(fold))
            return list(zip((bag.key for bag in bags), taught, strict=True))

        return [
            self.manifest({"train": labelled(fold.train, number), "val": labelled(fold.val, number)})
            for number, fold in enumerate(cohort.folds)
        ]

    def outline(self, sample: Sample, source: Cohort) -> str | None:
        """The key of its lesion outline."""
        if not sample.annotation:
            return None
        key = f"{sample.key}-outline" if source.config.synthetic else self.fingerprints(sample.annotation, True)
        self.locations[key] = {"path": str(sample.annotation)}
        return key

    def _truth(self, by_fold: tuple[SlideSet, ...], trained_on: Cohort, source: Cohort) -> str:
        bags = list({bag.key: bag for slides in dict.fromkeys(by_fold) for bag in trained_on.bags(slides)}.values())
        strata = trained_on.target.strata([bag.label for bag in bags])

        def row(bag: Bagged, value: Any) -> dict[str, Any]:
            shared = {"label": value, "class_name": bag.label, "stratum": strata[bag.label]}
            shared |= {"patient": bag.slides[0].patient, "center": bag.center}
            parts = [shared | {"id": s.id, "key": s.key, "annotation": self.outline(s, source)} for s in bag.slides]
            whole = shared | {"id": bag.id, "key": bag.key, "annotation": None, "parts": parts}
            return whole if trained_on.config.by_patient else parts[0]

        return self.manifest(list(map(row, bags, trained_on.values(bags), strict=True)))

    def features(self, experiment: Experiment) -> Features:
        def checkpoint_key(path: Path) -> str:
            key = self.fingerprints(path, whole=True)
            self.locations[key] = {"path": str(path)}
            return key

        config = self.config.cohorts[experiment["cohort"]]
        return Features() if config.features else experiment.features(config.tiles, checkpoint_key)

    def fold_features(self, experiment: Experiment, cohort: Cohort) -> list[Features]:
        """Folds differ only if their stain normaliser is learned."""
        features, stain = self.features(experiment), experiment.stain
        if not (isinstance(stain, LearnedStain) and features.tiling):
            return [features] * len(cohort.folds)
        critic, found = Weights(name=stain.critic) if stain.critic else None, []
        tiles = [self.tile_job(features.tiling, cohort, shard) for shard in cohort.development.shards]
        inputs = {"tiles": tiles, "weights": self.weights_jobs(critic, cohort)}
        for slides in cohort.training_sets:
            spec = Normalizer(stain=stain.choice, tiling=features.tiling, slides=self.listed(slides), critic=critic)
            load = replace(load_of(cohort, len(slides)), epochs=stain.steps)
            self._stain_jobs[spec.key] = self.add("learn_stain", cohort.name, StainTask(normalizer=spec), inputs, load)
            found.append(features.but(normalizer=spec))
        return found

    def feature_jobs(self, features: Features, cohort: Cohort, slides: SlideSet, runs: Mapping[str, Job]) -> list[Job]:
        """One for each shard. `runs` are the jobs that train any runs which they are made with."""
        if (features.key, slides) not in self._feature_jobs:
            owner, shards = cohort, slides.shards
            is_common = not (features.runs or features.normalizer or features.corruption or features.augment)
            if is_common and (pool := self._pool(cohort)):
                wanted = set(slides.keys)
                owner, shards = pool[0], [shard for shard in pool[1] if not wanted.isdisjoint(shard.keys)]
            jobs = [self._feature_job(features, owner, shard, runs) for shard in shards]
            self._feature_jobs[features.key, slides] = jobs
        return self._feature_jobs[features.key, slides]

    def _pooled(self, cohort: Cohort) -> tuple[Cohort, list[SlideSet]] | None:
        """Cohorts that `from` derives from the same slides share their shards, whatever targets each one lacks.

        Or each would have jobs of its own, and those would encode the same slides side by side.
        """
        kin = []
        for name in self.config.family(cohort.name):
            config = self.config.cohorts[name]
            if name in self.in_use and all(getattr(config, key) == getattr(cohort.config, key) for key in SOURCES):
                with suppress(SlidebagError):  # it is raised for the outputs that need that cohort
                    kin.append(self.cohort(name))
        if len(kin) < 2 or cohort not in kin:
            return None
        by_key = {sample.key: replace(sample, id=sample.key) for each in kin for sample in each.samples}
        return self._pool(kin[0]) if cohort is not kin[0] else (cohort, SlideSet(by_key.values()).shards)

    def _feature_job(self, features: Features, cohort: Cohort, shard: SlideSet, runs: Mapping[str, Job]) -> Job:
        task, load = FeatureTask(features=features, slides=self.listed(shard)), load_of(cohort, len(shard))
        if not (features.weights and features.tiling):
            return self.add("import_features", cohort.name, task, {}, load)
        inputs = {"tiles": [self.tile_job(features.tiling, cohort, shard)]}
        inputs["weights"] = self.weights_jobs(features.weights, cohort)
        if features.tuned:
            inputs["tuned"] = [runs[features.tuned.key]]
        if features.normalizer:
            inputs["stain"] = [self._stain_jobs[features.normalizer.key]]
        if features.cascade and features.screened:
            inputs["selector"] = [runs[features.cascade.selector.key]]
            inputs["screened"] = [self._feature_job(features.screened, cohort, shard, runs)]
        step, label = "corrupt" if features.corruption else "encode", slug(cohort.name, features.weights.name)
        return self.add(step, label, task, inputs, replace(load, encodings=(features,)))

    def tile_job(self, tiling: Tiling, cohort: Cohort, shard: SlideSet) -> Job:
        slides, load = [], load_of(cohort, len(shard))
        if cohort.config.synthetic:
            slides = [self.add("synthesize", cohort.name, SynthesizeTask(cohort=cohort.config.synthetic), {}, load)]
        return self.add(
            "tile", cohort.name, TileTask(tiling=tiling, slides=self.listed(shard)), {"slides": slides}, load
        )

    def weights_jobs(self, weights: Weights | None, cohort: Cohort) -> list[Job]:
        """Imported features have none."""
        if not weights:
            return []
        load = replace(load_of(cohort, 0), encodings=(Features(weights=weights),))
        return [self.add("weights", weights.name, WeightsTask(weights=weights), {}, load)]

"""The job graph: from an experiment to its runs, and from a run to everything that it waits for."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slidebag.errors import SlidebagError, raise_all
from slidebag.plan import tasks
from slidebag.plan.cohort import Cohort, shards
from slidebag.plan.config import Config
from slidebag.plan.experiments import Experiment
from slidebag.plan.fingerprints import Fingerprints
from slidebag.plan.given_splits import Fold
from slidebag.plan.jobs import Job, with_ancestors
from slidebag.plan.recipes import head_and_training
from slidebag.plan.resources import Load, load_of
from slidebag.plan.samples import Sample
from slidebag.plan.specs import Dictionary, Features, Gate, Prediction, Run, Tuning, digest, slug


@dataclass(frozen=True, eq=False)
class Trained:
    """An experiment's runs, one for each fold and seed, with the job that trains each."""

    cohort: Cohort
    runs: dict[tuple[int, int], Run]
    jobs: dict[Path, Job]  # by the path of each run and dictionary, those of earlier stages included


class Graph:
    def __init__(self, config: Config, problems: list[str] | None = None) -> None:
        self.config, self.problems = config, problems
        self._failures: dict[str, SlidebagError] = {}
        self.fingerprints = Fingerprints()
        self.cohorts: dict[str, Cohort] = {}
        self.external: set[tuple[Cohort, Cohort]] = set()  # trained on, and tested on
        self.jobs: dict[tuple[str, str], Job] = {}
        self.manifests: dict[str, Any] = {}
        self.locations: dict[str, dict[str, Any]] = {}
        self._memo: dict[Any, Any] = {}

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
        cohort = Cohort(name, self.config.cohorts[name], self.fingerprints)
        if self.problems is None:
            raise_all(cohort.problems)
        else:
            self.problems += cohort.problems
        for sample in cohort.samples:
            place = {"id": sample.id, "path": str(sample.path), "drawn": bool(cohort.config.synthetic)}
            self.locations[sample.key] = place | {"mpp": sample.mpp, "tissue": sample.tissue and str(sample.tissue)}
        return cohort

    def manifest(self, content: Any) -> str:
        key = digest(content)
        self.manifests[key] = content
        return key

    def slide_list(self, samples: list[Sample]) -> str:
        return self._once(("list", id(samples)), samples, lambda: self.manifest(sorted(s.key for s in samples)))

    def truth(self, samples: list[Sample], classes_of: Cohort, source: Cohort) -> str:
        def annotation(sample: Sample) -> str | None:
            if not sample.annotation:
                return None
            key = f"{sample.key}-outline" if source.config.synthetic else self.fingerprints(sample.annotation, True)
            self.locations[key] = {"path": str(sample.annotation)}
            return key

        def row(sample: Sample, label: int) -> dict[str, Any]:
            known = {"id": sample.id, "key": sample.key, "patient": sample.patient, "center": sample.center}
            return known | {"label": label, "class_name": sample.label, "annotation": annotation(sample)}

        def rows() -> str:
            ordered = sorted(samples, key=lambda sample: sample.key)
            return self.manifest(list(map(row, ordered, classes_of.class_numbers(ordered))))

        return self._once(("truth", id(samples), classes_of.name), samples, rows)

    def trained(self, experiment: Experiment) -> Trained:
        cohort = self.cohort(experiment["cohort"])
        _check_pixels_exist(experiment, cohort)
        upstream = self.trained(experiment.upstream) if experiment.upstream else None
        seeds = experiment["seeds"]
        runs = {
            (number, seed): self._run(experiment, cohort, fold, seed, upstream.runs[number, seed] if upstream else None)
            for number, fold in enumerate(cohort.folds)
            for seed in (range(seeds) if isinstance(seeds, int) else sorted(set(seeds)))
        }
        jobs = dict(upstream.jobs) if upstream else {}
        # Stage 2 is slow and its runs share nothing, so each is a job. Other runs share their loaded bags.
        tuning = experiment.method == "finetune"
        for group in [(run,) for run in runs.values()] if tuning else [tuple(runs.values())]:
            needs = [job for run in group for job in self._training_inputs(run, cohort, jobs)]
            load = load_of(cohort, cohort.development, group)
            if dictionaries := tuple(run.dictionary for run in group if run.dictionary):
                task = tasks.DictionaryTask(dictionaries=dictionaries)
                parents = [jobs[dictionary.run.path] for dictionary in dictionaries]
                needs.append(self._job("dictionary", group[0].name, task, parents, load))
                jobs |= {dictionary.path: needs[-1] for dictionary in dictionaries}
            job = self._job("finetune" if tuning else "train", group[0].name, tasks.TrainTask(runs=group), needs, load)
            jobs |= {run.path: job for run in group}
        return Trained(cohort, runs, jobs)

    def validation(self, experiment: Experiment, trained: Trained) -> dict[tuple[int, int], Prediction]:
        """Each run's prediction for its validation slides, if a threshold is to be fitted on them."""
        if experiment["decision"] != "youden" or len(trained.cohort.classes) != 2:
            return {}
        slides = [self.slide_list(fold.val) for fold in trained.cohort.folds]
        return {
            (fold, seed): Prediction(run=run, slides=slides[fold], top_k=experiment.prediction_top_k)
            for (fold, seed), run in trained.runs.items()
        }

    def scoring_inputs(
        self, predictions: Iterable[Prediction], trained: Trained, source: Cohort, groups: list[list[Sample]]
    ) -> list[Job]:
        """What these predictions wait for. Their slides all lie in `groups`, a part of `source`."""
        needs = []
        for each in predictions:
            needs += [trained.jobs[part.path] for part in (each.run, each.run.dictionary) if part]
            for group in groups:
                needs += self._bag_jobs(each.run, each.features, source, group, trained.jobs)
        return needs

    def validation_inputs(self, predictions: Iterable[Prediction], trained: Trained) -> list[Job]:
        return self.scoring_inputs(predictions, trained, trained.cohort, [trained.cohort.development])

    def predicted(
        self, predictions: list[Prediction], needs: list[Job], source: Cohort, groups: list[list[Sample]]
    ) -> Job:
        runs = tuple(prediction.run for prediction in predictions)
        load = load_of(source, [sample for group in groups for sample in group], runs)
        ordered = sorted(
            {each.key: each for each in predictions}.values(), key=lambda each: (each.features.key, each.key)
        )
        return self._job("predict", source.name, tasks.PredictTask(predictions=tuple(ordered)), needs, load)

    def _run(self, experiment: Experiment, cohort: Cohort, fold: Fold, seed: int, parent: Run | None) -> Run:
        head, training = head_and_training(experiment.method, experiment.stated)
        features = parent.features if parent else self.features(experiment)
        stage: dict[str, Any] = {}
        match experiment.method:
            case "vib":
                stage["gate"] = Gate(beta=experiment["beta"], prior=experiment["prior"])
            case "finetune":
                settings = {name: experiment[name] for name in ("top_k", "backbone_lr", "trainable_blocks")}
                stage["tuning"] = Tuning(selector=parent if experiment["selection"] == "gate" else None, **settings)
            case "retrain":
                features = features.but(tuned=parent)
            case "ibmil" if parent:
                if experiment["clusters"] > len(fold.train):
                    raise SlidebagError(
                        f"{fold.name} has {len(fold.train)} training slides, too few for "
                        f"`clusters: {experiment['clusters']}`. Ask for fewer clusters."
                    )
                stage["dictionary"] = Dictionary(run=parent, clusters=experiment["clusters"])
        if experiment["augment"] != "none" and experiment.method != "finetune":  # stage 2 has its own augmentation
            stage["augment"] = experiment["augment"]
        split = self._once(("split", id(fold)), fold, lambda: self._split(cohort, fold))
        return Run(
            seed=seed,
            split=split,
            classes=len(cohort.classes),
            features=features,
            head=head,
            training=training,
            **stage,
        )

    def _split(self, cohort: Cohort, fold: Fold) -> str:
        def labelled(samples: list[Sample]) -> list[tuple[str, int]]:
            return sorted(zip((sample.key for sample in samples), cohort.class_numbers(samples), strict=True))

        return self.manifest({"train": labelled(fold.train), "val": labelled(fold.val)})

    def features(self, experiment: Experiment) -> Features:
        def checkpoint_key(path: Path) -> str:
            key = self.fingerprints(path, whole=True)
            self.locations[key] = {"path": str(path)}
            return key

        config = self.config.cohorts[experiment["cohort"]]
        return Features() if config.features else experiment.features(config.tiles, checkpoint_key)

    def _training_inputs(self, run: Run, cohort: Cohort, jobs: dict[Path, Job]) -> list[Job]:
        needs = self._bag_jobs(run, run.features, cohort, cohort.development, jobs)
        if run.augment:
            needs = needs + self._feature_jobs(run.training_features, cohort, cohort.training, jobs)
        return needs

    def _bag_jobs(
        self, run: Run, features: Features, cohort: Cohort, samples: list[Sample], jobs: dict[Path, Job]
    ) -> list[Job]:
        """What a run reads of these slides: their features and, in stage 2, what chooses and encodes their pixels."""
        found = self._feature_jobs(features, cohort, samples, jobs)
        if not run.tuning:
            return found
        selector = [jobs[run.tuning.selector.path]] if run.tuning.selector else []
        return found + selector + with_ancestors(found, steps=("weights", "draw"))

    def _feature_jobs(
        self, features: Features, cohort: Cohort, samples: list[Sample], jobs: dict[Path, Job]
    ) -> list[Job]:
        key = "features", features.key, id(samples)
        return self._once(key, samples, lambda: self._shard_jobs(features, cohort, samples, jobs))

    def _shard_jobs(
        self, features: Features, cohort: Cohort, samples: list[Sample], jobs: dict[Path, Job]
    ) -> list[Job]:
        found = []
        for shard in self._once(("shards", id(samples)), samples, lambda: shards(samples)):
            slides = self.slide_list(shard)
            task, load = tasks.FeatureTask(features=features, slides=slides), load_of(cohort, shard)
            if not (features.weights and features.tiling):
                found.append(self._job("import_features", cohort.name, task, [], load))
                continue
            tile = tasks.TileTask(tiling=features.tiling, slides=slides)
            needs = [
                self._job("tile", cohort.name, tile, self.drawn(cohort), load),
                self._job("weights", features.weights.name, tasks.WeightsTask(weights=features.weights), [], load),
                *([jobs[features.tuned.path]] if features.tuned else []),
            ]
            step = "corrupt" if features.corruption else "encode"
            found.append(self._job(step, slug(cohort.name, features.weights.name), task, needs, load))
        return found

    def drawn(self, cohort: Cohort) -> list[Job]:
        if not cohort.config.synthetic:
            return []
        task = tasks.DrawTask(cohort=cohort.config.synthetic)
        return [self._job("draw", cohort.name, task, [], load_of(cohort, []))]

    def _job(self, step: str, label: str, task: tasks.Task, needs: Iterable[Job], load: Load) -> Job:
        name = f"{slug(label)}-{task.key}"
        return self.jobs.setdefault((step, name), Job(step, name, task, list(dict.fromkeys(needs)), load))

    def _once(self, key: Any, subject: object, compute: Any) -> Any:
        """Hundreds of runs share each list of slides. Holding on to `subject` keeps its id() from being reused."""
        if key not in self._memo:
            self._memo[key] = subject, compute()
        return self._memo[key][1]


def _check_pixels_exist(experiment: Experiment, cohort: Cohort) -> None:
    if not cohort.config.features:
        return
    wanted = [f"`{name}: {experiment[name]}`" for name in ("stain", "augment") if experiment[name] != "none"]
    if wanted := wanted + ["fine-tuning"] * (experiment.method == "finetune"):
        raise SlidebagError(
            f"{wanted[0]} works on pixels, but cohort '{cohort.name}' has only imported features. Give it slides."
        )

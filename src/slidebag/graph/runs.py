"""From an experiment to its runs, the jobs that train them, and the jobs that score them."""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import product
from math import ceil
from typing import Any

from slidebag.cohorts.cohort import Cohort
from slidebag.cohorts.slide_sets import SlideSet
from slidebag.config.experiments import Experiment, selector_of
from slidebag.encoders.names import encoder_named
from slidebag.graph.graph import Graph
from slidebag.graph.jobs import Inputs, Job, merged
from slidebag.graph.outputs import Fitting
from slidebag.graph.refusals import refuse_what_cannot_apply
from slidebag.graph.resources import load_of
from slidebag.graph.training_slides import TrainingSlides
from slidebag.store.specs import Cascade, Corruption, Features, Prediction, Profile, Run
from slidebag.store.tasks import PredictTask, ProfileTask, TrainTask

FoldAndSeed = tuple[int, int]


class Runs:
    """One for each fold and seed. Making them adds their jobs, and those of earlier stages, to the graph."""

    def __init__(self, graph: Graph, experiment: Experiment) -> None:
        self.graph, self.cohort = graph, graph.cohort(experiment["cohort"])
        self.experiment = experiment = experiment.for_target(type(self.cohort.target))
        refuse_what_cannot_apply(experiment, self.cohort)
        self.policy = self.cohort.target.policy(experiment.policy, f"Cohort '{self.cohort.name}'")
        before = Runs(graph, experiment.upstream) if experiment.upstream else None
        self.selector: Runs | None = before.selector if before else None  # of a cascade
        if not before and (stage1 := selector_of(graph.config, experiment)):
            self.selector = Runs(graph, stage1)
        self.runs = self._specs(before)
        earlier = before or self.selector
        self.jobs: dict[str, Job] = dict(earlier.jobs) if earlier else {}  # by the key of the run that each trains
        # Training on pixels is slow and shares nothing. Other runs share their loaded bags.
        runs = tuple(self.runs.values())
        for group in [(run,) for run in runs] if experiment.last.method.reads_pixels else [runs]:
            self.jobs |= dict.fromkeys((run.key for run in group), self._training_job(group))

    def _specs(self, before: Runs | None) -> dict[FoldAndSeed, Run]:
        stage, seeds, target = self.experiment.last, self.experiment["seeds"], self.cohort.target
        common: dict[str, Any] = {
            "aggregator": stage.aggregator.choice,
            "training": stage.training,
            "method": stage.method.chosen_with() if before else None,
            "augment": self.experiment.augment,
        }
        runs = {}
        for number, split in enumerate(self.graph.splits(self.cohort)):
            fold = TrainingSlides(self.graph, self.cohort, self.cohort.folds[number])
            common["target"] = target.in_training(stage.loss, self.cohort.training_values(number))
            for seed in range(seeds) if isinstance(seeds, int) else sorted(set(seeds)):
                own: dict[str, Any]
                if parent := before.runs[number, seed] if before else None:
                    own = {"features": parent.features} | stage.method.add_to(parent, fold)
                else:
                    own = {"features": self._frozen[number]}
                runs[number, seed] = Run(seed=seed, split=split, **common | own)
        return runs

    @cached_property
    def _frozen(self) -> list[Features]:
        """By fold. Each has a selector of its own, which never met its test slides."""
        features = self.graph.fold_features(self.experiment, self.cohort)
        if not self.selector:
            return features
        cascades = (
            Cascade(selector=run, top_k=self.selector.experiment["top_k"]) for run in self.selector.runs.values()
        )
        return [each.but(cascade=cascade) for each, cascade in zip(features, cascades, strict=True)]

    @property
    def notes(self) -> list[str]:
        notes = [note for stage in self.experiment.stages for note in stage.method.notes(self.cohort.target)]
        if self.selector:
            notes.append("In a cascade, all seeds of a fold share one choice of tiles.")
        encoder, tiles = encoder_named(self.experiment["encoder"]), self.cohort.config.tiles
        if (
            encoder.tile_size
            and not self.cohort.config.features
            and (tiles.size, tiles.mpp) != (encoder.tile_size, 0.5)
        ):
            notes.append(
                f"The authors of {encoder.label} use tiles of {encoder.tile_size} px at 0.5 µm/px; {self.cohort.name} "
                f"has {tiles.size} px at {tiles.mpp:g}."
            )
        return notes

    def _training_job(self, group: tuple[Run, ...]) -> Job:
        method, cohort, label = self.experiment.last.method, self.cohort, group[0].name
        load = load_of(cohort, len(cohort.development), group)
        inputs = [self._reading(run, run.features, cohort, [cohort.development]) for run in group]
        inputs += [self._reading(run, run.training_features, cohort, [cohort.training]) for run in group if run.augment]
        inputs += [{"guide": [self.jobs[run.guide.key]]} for run in group if run.guide]
        for name, (step, task) in method.prerequisites(group).items():
            parents = merged({"runs": [self.jobs[parent.key] for parent in run.parents]} for run in group)
            inputs.append({name: [self.graph.add(step, label, task, parents, load)]})
        return self.graph.add(method.step, label, TrainTask(runs=group), merged(inputs), load)

    def _reading(self, run: Run, features: Features, source: Cohort, groups: list[SlideSet]) -> Inputs:
        """What a run reads of these slides: their features and, to encode pixels itself, the encoder's weights."""
        shards = [job for group in groups for job in self.graph.feature_jobs(features, source, group, self.jobs)]
        if features.screened:  # on whose tiles a cascade's scores are laid out
            shards += [job for group in groups for job in self.graph.feature_jobs(features.screened, source, group, {})]
        encodes = run.tuning or (run.tile_tuning and not features.tuned)
        return {"features": shards, "weights": self.graph.weights_jobs(features.weights, source) if encodes else []}

    def predictions(
        self, by_fold: list[SlideSet], corruption: Corruption | None = None, placed: bool = False
    ) -> dict[FoldAndSeed, Prediction]:
        slides = [self.graph.bagged(each, self.cohort) for each in by_fold]
        top_k = self.experiment.last.method.prediction_top_k
        return {
            (fold, seed): Prediction(
                run=run, slides=slides[fold], corruption=corruption, top_k=top_k, placed=placed or None
            )
            for (fold, seed), run in self.runs.items()
        }

    @cached_property
    def validation(self) -> dict[FoldAndSeed, Prediction]:
        return self._bare(self.cohort.val_sets)

    @cached_property
    def ruling(self) -> dict[FoldAndSeed, Prediction]:
        """Those on which each run's Rule is fitted, if it has one."""
        if self.policy and self.cohort.target.ruled_by == "train":
            return self._bare(self.cohort.training_sets)
        return self.validation if self.policy else {}

    def _bare(self, by_fold: list[SlideSet]) -> dict[FoldAndSeed, Prediction]:
        return {key: each.but(bare=True) for key, each in self.predictions(by_fold).items()}

    def fitting(self, key: FoldAndSeed, seen: dict[FoldAndSeed, Profile]) -> Fitting:
        ruled_by = self.ruling[key].path if self.ruling else None
        return Fitting(split=self.runs[key].split, ruled_by=ruled_by, seen=seen[key].path if seen else None)

    def profiles(
        self, slides: SlideSet, source: Cohort, groups: list[SlideSet], corruption: Corruption | None = None
    ) -> tuple[dict[FoldAndSeed, Profile], Job]:
        """Of the features that each run scores, and the job that makes them. The slides all lie in `groups`."""
        features = {key: run.scored_features.but(corruption=corruption).of_all_tiles for key, run in self.runs.items()}
        unique = {each.key: Profile(features=each, slides=self.graph.listed(slides)) for each in features.values()}
        shards = (
            self.graph.feature_jobs(each.features, source, group, self.jobs)
            for each, group in product(unique.values(), groups)
        )
        task, load = ProfileTask(profiles=tuple(unique.values())), load_of(source, len(slides) * len(unique))
        job = self.graph.add("average", source.name, task, merged({"features": jobs} for jobs in shards), load)
        return {key: unique[each.key] for key, each in features.items()}, job

    def seen_profiles(self) -> tuple[dict[FoldAndSeed, Profile], Job]:
        return self.profiles(self.cohort.development, self.cohort, [self.cohort.development])

    def scoring_inputs(self, predictions: Collection[Prediction], source: Cohort, groups: list[SlideSet]) -> Inputs:
        """What these predictions wait for. Their slides all lie in `groups`, a part of `source`."""
        by_features = {each.features.key: each for each in predictions}.values()
        bags = [self._reading(each.run, each.features, source, groups) for each in by_features]
        return merged([{"runs": [self.jobs[each.run.key] for each in predictions]}, *bags])

    def validation_inputs(self) -> Inputs:
        return self.scoring_inputs(self.validation.values(), self.cohort, [self.cohort.development])


def scoring_job(graph: Graph, predictions: Iterable[Prediction], inputs: Inputs, source: Cohort) -> Job:
    """In an order in which each set of bags is loaded once."""
    unique = {each.key: each for each in predictions}.values()
    ordered = tuple(sorted(unique, key=lambda each: (each.features.key, each.slides, each.key)))
    slides = ceil(sum(len(graph.manifests[each.slides]) for each in ordered) / len(ordered))
    load = load_of(source, slides, tuple(each.run for each in ordered))
    return graph.add("predict", source.name, PredictTask(predictions=ordered), inputs, load)

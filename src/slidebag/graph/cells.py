"""From a table's cells as the config gives them to the runs behind each, and the jobs that score those."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from slidebag.config.schema import Published
from slidebag.config.settings_in_effect import refuse_one_run_twice
from slidebag.config.tables import OWN, CellConfig
from slidebag.errors import SlidebagError
from slidebag.graph.graph import Graph
from slidebag.graph.jobs import Inputs, Job, merged
from slidebag.graph.outputs import Cell, Scored, TableTask
from slidebag.graph.runs import FoldAndSeed, Runs, scoring_job
from slidebag.graph.test_sets import TestSet, test_set
from slidebag.store.specs import Prediction, Profile
from slidebag.targets.rules import Policy


class TablePlanner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.test_set = cache(partial(test_set, graph))

    def table(
        self, name: str, title: str, configs: list[CellConfig], published: Sequence[Published] = ()
    ) -> tuple[TableTask, Inputs]:
        """Scoring is quick beside loading the bags, so one job scores all the cells that share a test set."""
        cells, notes, averaging = [], [], []
        wanted: dict[TestSet, list[Prediction]] = defaultdict(list)
        inputs: dict[TestSet, list[Inputs]] = defaultdict(list)
        seen: dict[tuple, CellConfig] = {}
        is_shifted = any(config.test_set != OWN for config in configs)
        for config in configs:
            runs = Runs(self.graph, config.experiment)
            tested = self.test_set(config.test_set, runs.cohort)
            scored, predictions, jobs = _scored(runs, tested, with_profiles=is_shifted)
            outcome = runs.cohort, tested, runs.policy, *(each.prediction for each in scored)
            if (first := seen.setdefault(outcome, config)) is not config:
                refuse_one_run_twice(name, first, config)
            cells.append(self._cell(config, runs, tested, scored, predictions[0].features.folder, published))
            wanted[tested] += [*predictions, *runs.validation.values(), *runs.ruling.values()]
            inputs[tested] += [runs.scoring_inputs(predictions, tested.source, tested.groups), runs.validation_inputs()]
            averaging.append({"profiles": jobs})
            notes += runs.cohort.notes + tested.source.notes + runs.notes
            if config.experiment["decision"] != (runs.policy or Policy()).decision:
                notes.append(f"{runs.cohort.name} has over two classes, so no threshold is fitted: the likeliest wins.")
        jobs = [scoring_job(self.graph, wanted[tested], merged(inputs[tested]), tested.source) for tested in wanted]
        task = TableTask(name=name, title=title, notes=list(dict.fromkeys(notes)), cells=cells)
        return task, {"predictions": jobs} | merged(averaging)

    def _cell(
        self,
        config: CellConfig,
        runs: Runs,
        tested: TestSet,
        scored: list[Scored],
        features: Path,
        published: Sequence[Published],
    ) -> Cell:
        cohort = runs.cohort
        if cohort.config.features and "encoder" in config.varied:
            raise SlidebagError(f"Cohort '{cohort.name}' has imported features, so `encoder` cannot vary. Remove it.")
        return Cell(
            experiment=config.name,
            label=config.label,
            method=config.experiment.last.kind.name,
            varied=config.varied,
            block=config.block,
            test_set=config.test_set,
            cohorts=[cohort.name, tested.source.name],
            corruption=tested.corruption,
            target=cohort.target.choice,
            unit=cohort.config.bags_by,
            policy=runs.policy,
            crossed=tested.crossed,
            tiling=None if cohort.config.features else cohort.config.tiles,
            placed=not cohort.config.features or tested.source.has_slides_behind,
            cascade=runs.selector is not None,
            features=features,
            runs=scored,
            published=_published_values(config, published) if cohort.is_as_published else {},
            truth=self.graph.truth(tuple(tested.by_fold), cohort, tested.source),
            training_truth=self.graph.truth(tuple(cohort.training_sets), cohort, cohort),
            validation_truth=self.graph.truth(tuple(cohort.val_sets), cohort, cohort),
            reference=config.reference,
        )


def _scored(runs: Runs, tested: TestSet, with_profiles: bool) -> tuple[list[Scored], list[Prediction], list[Job]]:
    """Where each run leaves its results; their predictions for test slides; and the jobs that make their profiles."""
    shown = tested.corruption, tested.source.has_slides_behind
    own = runs.predictions(tested.by_fold, *shown)
    whole = {} if tested.crossed else own
    if whole and any(len(slides) < len(tested.slides) for slides in tested.by_fold):
        whole = runs.predictions([tested.slides] * len(tested.by_fold), *shown)
    seen: dict[FoldAndSeed, Profile] = {}
    profiles, jobs = seen, []
    if with_profiles:
        seen, first = runs.seen_profiles()
        profiles, second = runs.profiles(tested.slides, tested.source, tested.groups, tested.corruption)
        jobs = [first, second]
    scored = [
        Scored(
            **dict(runs.fitting(key, seen)),
            fold=key[0],
            seed=key[1],
            prediction=own[key].path,
            validation=runs.validation[key].path,
            whole=whole[key].path if whole else None,
            tested=profiles[key].path if profiles else None,
            run=run.path,
            dictionary=run.dictionary.path if run.dictionary else None,
        )
        for key, run in runs.runs.items()
    ]
    return scored, [*own.values(), *whole.values()], jobs


def _published_values(cell: CellConfig, published: Sequence[Published]) -> dict[str, float]:
    for each in published if cell.test_set == OWN else []:
        if each.experiment == cell.name and all(cell.experiment[name] == value for name, value in each.stated.items()):
            return {str(name): value for name, value in each.values.items()}
    return {}

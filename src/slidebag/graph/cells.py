"""From a table's cells as the config gives them to the runs behind each, and the jobs that score those."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial

from slidebag.config.experiments import SHARED
from slidebag.config.schema import Published
from slidebag.config.settings_in_effect import refuse_one_run_twice
from slidebag.config.tables import OWN, CellConfig
from slidebag.errors import SlidebagError
from slidebag.graph.graph import Graph
from slidebag.graph.jobs import Inputs, Job, merged
from slidebag.graph.outputs import Cell, Scored, TableTask
from slidebag.graph.runs import FoldAndSeed, Runs, scoring_job
from slidebag.graph.test_sets import TestSet, test_set
from slidebag.store.specs import Prediction


class TablePlanner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.test_set = cache(partial(test_set, graph))

    def table(
        self, name: str, title: str, configs: list[CellConfig], published: Sequence[Published] = ()
    ) -> tuple[TableTask, list[Job]]:
        """Scoring is quick beside loading the bags, so one job scores all the cells that share a test set."""
        cells, notes = [], []
        wanted: dict[TestSet, list[Prediction]] = defaultdict(list)
        inputs: dict[TestSet, list[Inputs]] = defaultdict(list)
        seen: dict[tuple, CellConfig] = {}
        for config in configs:
            runs = Runs(self.graph, config.experiment)
            tested = self.test_set(config.test_set, runs.cohort)
            predictions = runs.predictions(tested.by_fold, tested.corruption, tested.source.has_slides_behind)
            outcome = runs.cohort, tested, runs.is_thresholded, *(each.key for each in predictions.values())
            if (first := seen.setdefault(outcome, config)) is not config:
                refuse_one_run_twice(name, first, config)
            cells.append(self._cell(config, runs, tested, predictions, published))
            wanted[tested] += [*predictions.values(), *runs.validation.values()]
            inputs[tested].append(runs.scoring_inputs(predictions.values(), tested.source, tested.groups))
            inputs[tested].append(runs.validation_inputs())
            notes += runs.cohort.notes + tested.source.notes + runs.notes
            if config.experiment["decision"] != SHARED["decision"] and not runs.is_thresholded:
                notes.append(f"{runs.cohort.name} has over two classes, so no threshold is fitted: the likeliest wins.")
        jobs = [scoring_job(self.graph, wanted[tested], merged(inputs[tested]), tested.source) for tested in wanted]
        return TableTask(name=name, title=title, notes=list(dict.fromkeys(notes)), cells=cells), jobs

    def _cell(
        self,
        config: CellConfig,
        runs: Runs,
        tested: TestSet,
        predictions: dict[FoldAndSeed, Prediction],
        published: Sequence[Published],
    ) -> Cell:
        cohort = runs.cohort
        if cohort.config.features and "encoder" in config.varied:
            raise SlidebagError(f"Cohort '{cohort.name}' has imported features, so `encoder` cannot vary. Remove it.")
        scored = [
            Scored(
                seed=seed,
                fold=fold,
                split=run.split,
                prediction=predictions[fold, seed].path,
                validation=runs.validation[fold, seed].path,
                run=run.path,
                dictionary=run.dictionary.path if run.dictionary else None,
            )
            for (fold, seed), run in runs.runs.items()
        ]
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
            thresholded=runs.is_thresholded,
            crossed=tested.source is cohort and cohort.is_cross_validated,
            tiling=None if cohort.config.features else cohort.config.tiles,
            placed=not cohort.config.features or tested.source.has_slides_behind,
            cascade=runs.selector is not None,
            features=next(iter(predictions.values())).features.folder,
            runs=scored,
            published=_published_values(config, published) if cohort.is_as_published else {},
            truth=self.graph.truth(tested.slides, cohort, tested.source),
            training_truth=self.graph.truth(cohort.training, cohort, cohort),
            validation_truth=self.graph.truth(cohort.validated, cohort, cohort),
            reference=config.reference,
        )


def _published_values(cell: CellConfig, published: Sequence[Published]) -> dict[str, float]:
    for each in published if cell.test_set == OWN else []:
        if each.experiment == cell.name and all(cell.experiment[name] == value for name, value in each.stated.items()):
            return {str(name): value for name, value in each.values.items()}
    return {}

"""From a table's entries to its cells, and the jobs that score them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from slidebag.errors import SlidebagError
from slidebag.plan.cohort import Cohort
from slidebag.plan.config import Published
from slidebag.plan.entries import Entry
from slidebag.plan.graph import Graph
from slidebag.plan.jobs import Job, with_ancestors
from slidebag.plan.settings_in_effect import refuse_one_run_twice
from slidebag.plan.specs import Prediction
from slidebag.plan.tasks import Cell, Scored, TableOrder
from slidebag.plan.test_sets import OWN, TestSet, test_set


def _published_values(entry: Entry, published: Sequence[Published]) -> dict[str, float]:
    for each in published if entry.test_set == OWN else []:
        if each.experiment == entry.name and all(
            entry.experiment.setting(name) == value for name, value in each.stated.items()
        ):
            return {str(name): value for name, value in each.values.items()}
    return {}


class CellPlanner:
    """Turns entries into cells, adding their jobs to the graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.test_set = cache(lambda name, cohort: test_set(graph, name, cohort))

    def order(
        self, name: str, title: str, entries: list[Entry], published: Sequence[Published] = ()
    ) -> tuple[TableOrder, list[Job]]:
        """Scoring is quick beside loading the bags, so one job scores all the cells that share a test set."""
        cells, notes = [], []
        wanted: dict[TestSet, list[Prediction]] = defaultdict(list)
        inputs: dict[TestSet, list[Job]] = defaultdict(list)
        seen: dict[tuple, Entry] = {}
        for entry in entries:
            trained = self.graph.trained(entry.experiment)
            tested = self.test_set(entry.test_set, trained.cohort)
            shared: dict[str, Any] = {"corruption": tested.corruption, "top_k": entry.experiment.prediction_top_k}
            predictions = {
                (fold, seed): Prediction(run=run, slides=self.graph.slide_list(tested.by_fold[fold]), **shared)
                for (fold, seed), run in trained.runs.items()
            }
            validation = self.graph.validation(entry.experiment, trained)
            outcome = trained.cohort, tested, bool(validation), *(each.key for each in predictions.values())
            if (first := seen.setdefault(outcome, entry)) is not entry:
                refuse_one_run_twice(name, first, entry)
            cells.append(self._cell(entry, trained.cohort, tested, predictions, validation, published))
            wanted[tested] += [*predictions.values(), *validation.values()]
            inputs[tested] += self.graph.scoring_inputs(predictions.values(), trained, tested.source, tested.groups)
            inputs[tested] += self.graph.validation_inputs(validation.values(), trained)
            notes += trained.cohort.notes + tested.source.notes
            if entry.experiment["decision"] == "youden" and not validation:
                notes.append(
                    f"{trained.cohort.name} has over two classes, so no threshold is fitted: the likeliest wins."
                )
        jobs = [
            self.graph.predicted(each, inputs[tested], tested.source, tested.groups) for tested, each in wanted.items()
        ]
        read_by_outputs = with_ancestors(jobs, steps=("predict", "train", "finetune", "dictionary", "draw"))
        return TableOrder(name=name, title=title, notes=list(dict.fromkeys(notes)), cells=cells), read_by_outputs

    def _cell(
        self,
        entry: Entry,
        cohort: Cohort,
        tested: TestSet,
        predictions: dict[tuple[int, int], Prediction],
        validation: dict[tuple[int, int], Prediction],
        published: Sequence[Published],
    ) -> Cell:
        if cohort.config.features and "encoder" in entry.varied:
            raise SlidebagError(f"Cohort '{cohort.name}' has imported features, so `encoder` cannot vary. Remove it.")
        runs = []
        for (fold, seed), each in predictions.items():
            dictionary = each.run.dictionary.path if each.run.dictionary else None
            paths = {"prediction": each.path, "run": each.run.path, "dictionary": dictionary}
            paths["validation"] = validation[fold, seed].path if validation else None
            runs.append(Scored.model_validate({"seed": seed, "fold": fold, "split": each.run.split} | paths))
        return Cell(
            experiment=entry.name,
            label=entry.label,
            method=entry.experiment.method,
            varied=entry.varied,
            block=entry.block,
            test_set=entry.test_set,
            cohorts=[cohort.name, tested.source.name],
            corruption=tested.corruption,
            classes=cohort.classes,
            positive=cohort.positive,
            crossed=tested.source is cohort and cohort.is_cross_validated,
            tiling=None if cohort.config.features else cohort.config.tiles,
            features=next(iter(predictions.values())).features.folder,
            runs=runs,
            published=_published_values(entry, published) if cohort.is_as_published else {},
            truth=self.graph.truth(tested.slides, cohort, tested.source),
            training_truth=self.graph.truth(cohort.training, cohort, cohort),
            reference=entry.reference,
        )

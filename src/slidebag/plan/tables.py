"""Expanding tables and figures into cells, and cells into the jobs that score them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from slidebag.errors import SlidebagError, unknown
from slidebag.plan.cohort import Cohort
from slidebag.plan.config import Config, FigureConfig, Published, Settings, TableConfig, validated
from slidebag.plan.experiments import Experiment, resolve
from slidebag.plan.graph import Graph
from slidebag.plan.jobs import Job, with_ancestors
from slidebag.plan.specs import Prediction
from slidebag.plan.tasks import Cell, Scored, TableOrder
from slidebag.plan.test_sets import OWN, TestSet, test_set

MOST_CELLS = 10_000


@dataclass(frozen=True)
class Entry:
    """A row of a table's config with one value chosen for each varied setting."""

    name: str
    label: str
    experiment: Experiment
    varied: dict[str, Any]
    test_set: str = OWN
    reference: int | None = None
    block: dict[str, Any] = field(default_factory=dict)


def table_entries(config: Config, name: str, table: TableConfig) -> list[Entry]:
    """The table's cells in order. This reads no data, so it can check every table's definition at once."""
    where = f"tables.{name}"
    entries: list[Entry] = []
    known_sets = [OWN, *config.test_sets]
    for chosen in table.test_sets:
        if chosen not in known_sets:
            raise SlidebagError(f"{where}: {unknown('test set', chosen, known_sets)}")
    for shared, chosen in product(_combinations(config, table.vary, where), table.test_sets):
        block: list[tuple[int, Entry]] = []
        for number, row in enumerate(table.rows):
            for own in _combinations(config, row.vary, where):
                changes = table.set.stated | shared | row.set.stated | own
                try:
                    experiment = resolve(config, row.experiment).changed(changes)
                except SlidebagError as error:
                    raise SlidebagError(f"{where}, row {row.experiment}: {error}") from error
                if experiment["cohort"] not in config.cohorts:
                    raise SlidebagError(f"{where}: {unknown('cohort', experiment['cohort'], config.cohorts)}")
                varied = {key: changes[key] for key in shared | row.set.stated | own}
                reference = _reference(block, number, experiment, len(table.rows))
                reference = None if reference is None else len(entries) + reference
                label = row.label or row.experiment
                block.append((number, Entry(row.experiment, label, experiment, varied, chosen, reference, shared)))
                if len(entries) + len(block) > MOST_CELLS:
                    raise SlidebagError(f"{where} has more than {MOST_CELLS:,} cells. Vary fewer settings at once.")
        entries += [entry for _, entry in block]
    return entries


def _reference(block: list[tuple[int, Entry]], row: int, experiment: Experiment, rows: int) -> int | None:
    """The first row's cell that agrees with this one on most of its varied settings. In a lone row, the first."""
    if row == 0:
        return 0 if block and rows == 1 else None
    agreement = [
        sum(experiment[name] == value for name, value in entry.varied.items()) for number, entry in block if number == 0
    ]
    return agreement.index(max(agreement))


def _combinations(config: Config, vary: dict[str, Any], where: str) -> list[dict[str, Any]]:
    axes = []
    for name, values in vary.items():
        if isinstance(values, str):
            if values not in config.sweeps:
                raise SlidebagError(
                    f"{where}: vary.{name} takes a list or a sweep's name: {unknown('sweep', values, config.sweeps)}"
                )
            values = config.sweeps[values]
        # A value may bring other settings along: `cohort: [a, {cohort: b, seeds: 1}]`.
        changes = [value if isinstance(value, dict) and name in value else {name: value} for value in values]
        axes.append([validated(Settings, each, f"{where}.vary").stated for each in changes])
    return [{name: value for part in parts for name, value in part.items()} for parts in product(*axes)]


def figure_entries(config: Config, name: str, figure: FigureConfig) -> list[Entry]:
    """The cells that a figure of one experiment draws on."""
    chosen = str(figure.experiment)
    experiment = resolve(config, chosen)
    needed = {"selection": ("vib", "finetune"), "tsne": ("ibmil",), "attention": ("ibmil",)}.get(figure.kind)
    if needed and experiment.method not in needed:
        raise SlidebagError(f"figures.{name}: a '{figure.kind}' figure needs `method: {' or '.join(needed)}`.")
    entries = [Entry(chosen, chosen, experiment, {})]
    if figure.kind == "attention" and experiment.upstream:
        entries.append(Entry("baseline", "baseline", experiment.upstream, {}))
    return entries


def _published_values(entry: Entry, published: Sequence[Published]) -> dict[str, float]:
    for each in published if entry.test_set == OWN else []:
        if each.experiment == entry.name and all(
            entry.experiment[name] == value for name, value in each.stated.items()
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
        training: dict[Path, Job] = {}
        wanted: dict[TestSet, list[Prediction]] = defaultdict(list)
        for entry in entries:
            trained = self.graph.trained(entry.experiment)
            tested = self.test_set(entry.test_set, trained.cohort)
            shared: dict[str, Any] = {"corruption": tested.corruption, "top_k": entry.experiment.prediction_top_k}
            predictions = {
                (fold, seed): Prediction(run=run, slides=self.graph.slide_list(tested.by_fold[fold]), **shared)
                for (fold, seed), run in trained.runs.items()
            }
            cells.append(self._cell(entry, trained.cohort, tested, predictions, published))
            wanted[tested] += predictions.values()
            training |= trained.jobs
            notes += trained.cohort.notes + tested.source.notes
        jobs = [self.graph.predicted(each, training, tested.source, tested.groups) for tested, each in wanted.items()]
        read_by_outputs = with_ancestors(jobs, steps=("predict", "train", "finetune", "dictionary", "draw"))
        return TableOrder(name=name, title=title, notes=list(dict.fromkeys(notes)), cells=cells), read_by_outputs

    def _cell(
        self,
        entry: Entry,
        cohort: Cohort,
        tested: TestSet,
        predictions: dict[tuple[int, int], Prediction],
        published: Sequence[Published],
    ) -> Cell:
        if cohort.config.features and "encoder" in entry.varied:
            raise SlidebagError(f"Cohort '{cohort.name}' has imported features, so `encoder` cannot vary. Remove it.")
        runs = []
        for (fold, seed), each in predictions.items():
            dictionary = each.run.dictionary.path if each.run.dictionary else None
            runs.append(Scored(seed=seed, fold=fold, prediction=each.path, run=each.run.path, dictionary=dictionary))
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
            decision=entry.experiment["decision"],
            tiling=None if cohort.config.features else cohort.config.tiles,
            features=next(iter(predictions.values())).features.folder,
            runs=runs,
            published=_published_values(entry, published) if cohort.is_as_published else {},
            truth=self.graph.truth(tested.slides, cohort, tested.source),
            training_truth=self.graph.truth(cohort.training, cohort, cohort),
            reference=entry.reference,
        )

"""The plan: every named output that a config defines, the jobs behind it, and the files that hand them over."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from filelock import FileLock

from slidebag.cohorts.cohort import SYNTHETIC_NOTE, Cohort
from slidebag.cohorts.given_splits import PARTS
from slidebag.config.experiments import Experiment, resolve, selector_of
from slidebag.config.schema import Config, FigureConfig, Row, TableConfig
from slidebag.config.settings_in_effect import unused_settings
from slidebag.config.tables import CellConfig, figure_cells, table_cells
from slidebag.errors import SlidebagError, raise_all, unknown
from slidebag.files import read_json, write_json
from slidebag.graph.cells import TablePlanner
from slidebag.graph.graph import Graph
from slidebag.graph.jobs import Inputs, Job, merged
from slidebag.graph.joining import join_passes
from slidebag.graph.outputs import (
    CohortSummary,
    FigureTask,
    ModelDescription,
    ModelTask,
    OutputTask,
    ReportTask,
    TableTask,
    output_files,
    stamp_path,
)
from slidebag.graph.resources import Load
from slidebag.graph.runs import Runs, scoring_job
from slidebag.graph.staleness import Audit
from slidebag.store.paths import LOCATIONS, STORE, manifest_path, sections_path
from slidebag.targets.base import TARGETS, Target

OutputName = tuple[str, str]  # such as ("table", "main")


class Plan:
    """Checks the whole config at once, but reads a cohort only for an output that needs it."""

    def __init__(self, config: Config, problems: list[str] | None = None) -> None:
        """With `problems`, a sheet's bad rows are noted there and planning goes on without them."""
        self.config, self.graph = config, Graph(config, problems)
        self.outputs: dict[OutputName, Job] = {}  # the job that makes each
        self._tables = TablePlanner(self.graph)
        self.experiments = experiments = {name: resolve(config, name) for name in config.experiments}
        for experiment in experiments.values():
            selector_of(config, experiment)
        self._makers: dict[OutputName, Callable[[], Job]] = {}
        self._brought: dict[str, str] = {}  # the table that brings each figure along
        tested = [name for name, each in experiments.items() if config.cohorts[each["cohort"]].test_fraction != 0]
        rows = [Row(experiment=name) for name in tested]
        tables = config.tables or ({"experiments": TableConfig(rows=rows)} if rows else {})
        cells = {name: table_cells(config, name, table) for name, table in tables.items()}
        raise_all(unused_settings(config, experiments, cells))
        named = [*experiments.values(), *(cell.experiment for each in cells.values() for cell in each)]
        self.graph.in_use = {experiment["cohort"] for experiment in named}
        for name, table in tables.items():
            self._makers["table", name] = partial(self._table, name, table, cells[name])
            for kind in (next(iter(target.plots)) for target in self._targets(cells[name])):
                self._makers["figure", f"{name}_{kind}"] = partial(self._table_figure, f"{name}_{kind}", kind, name)
                self._brought[f"{name}_{kind}"] = name
        for name, figure in config.figures.items():
            self._makers["figure", name] = self._figure_maker(name, figure, cells)
        self._makers |= {("model", name): partial(self._model, name, each) for name, each in experiments.items()}
        self._makers["report", "report"] = self._report
        names = [name for _, name in self._makers]
        raise_all(f"targets: {unknown('output', name, names)}" for name in config.targets or [] if name not in names)

    @property
    def targets(self) -> list[OutputName]:
        """What `all` builds. A table brings its targets' first figure."""
        chosen = self.config.targets
        return [
            key for key in self._makers if chosen is None or key[1] in chosen or self._brought.get(key[1]) in chosen
        ]

    def expand(self, keys: Iterable[OutputName] | None = None) -> list[str]:
        """Plan these outputs (by default, all that are defined), and return what stands in the way of any."""
        problems = []
        for key in self._makers if keys is None else keys:
            try:
                self.output(*key)
            except SlidebagError as error:
                problems += str(error).splitlines()
        return list(dict.fromkeys(problems))

    def complete(self) -> list[str]:
        """`expand` all outputs, and then join the jobs that can share a reading of their slides."""
        problems = self.expand()
        join_passes(self.graph, self.outputs.values())
        return problems

    def output(self, step: str, name: str) -> Job:
        if (step, name) not in self._makers:
            raise SlidebagError(unknown(step, name, [known for other, known in self._makers if other == step]))
        if (step, name) not in self.outputs:
            self.outputs[step, name] = self._makers[step, name]()
        return self.outputs[step, name]

    def hand_over(self) -> None:
        """Write what jobs read, and forget finished jobs whose files have since gone or changed."""
        STORE.mkdir(parents=True, exist_ok=True)
        self.write_manifests()
        with FileLock(STORE / "plan.lock"):
            write_json(LOCATIONS, (read_json(LOCATIONS) if LOCATIONS.exists() else {}) | self.graph.locations)
            audit = Audit(self.graph.jobs.values(), self.graph.fingerprints)
            self.graph.fingerprints.save()
        for job in self.outputs.values():
            audit.stamp(job)

    def write_manifests(self) -> None:
        for key, content in self.graph.manifests.items():
            if not manifest_path(key).exists():
                write_json(manifest_path(key), content, sort_keys=False)

    def _job(self, task: OutputTask, inputs: Inputs, **files: list[Path]) -> Job:
        self.graph.manifests[task.key] = task.content
        scored = sum(job.load.slides * job.load.runs for job in inputs.get("predictions", []))
        return Job(
            task.STEP,
            task.name,
            task,
            inputs,
            Load(slides=scored),
            files | {"stamp": [stamp_path(task.STEP, task.name)]},
        )

    def _table(self, name: str, table: TableConfig, cells: list[CellConfig]) -> Job:
        return self._job(*self._tables.table(name, table.title or name, cells, table.published))

    def _targets(self, cells: list[CellConfig]) -> list[type[Target]]:
        return list(dict.fromkeys(type(self.config.cohorts[cell.experiment["cohort"]].target) for cell in cells))

    def _figure_maker(self, name: str, figure: FigureConfig, tables: dict[str, list[CellConfig]]) -> Callable[[], Job]:
        if not figure.table:
            return partial(self._experiment_figure, name, figure.kind, figure_cells(self.config, name, figure))
        if figure.table not in tables:
            raise SlidebagError(f"figures.{name}: {unknown('table', figure.table, tables)}")
        if (owners := [each for each in TARGETS.values() if figure.kind in each.plots]) and (
            owners[0] not in self._targets(tables[figure.table])
        ):
            raise SlidebagError(
                f"figures.{name}: a '{figure.kind}' figure needs a table with a {owners[0].name} target."
            )
        return partial(self._table_figure, name, figure.kind, figure.table)

    def _table_figure(self, name: str, kind: str, table: str) -> Job:
        source = self.output("table", table)
        assert isinstance(source.task, TableTask)
        return self._job(
            FigureTask(name=name, kind=kind, table=source.task), {"predictions": source.inputs["predictions"]}
        )

    def _experiment_figure(self, name: str, kind: str, cells: list[CellConfig]) -> Job:
        table, inputs = self._tables.table(name, name, cells)
        if kind != "tsne" and not (table.cells[0].tiling if kind == "corruptions" else table.cells[0].placed):
            raise SlidebagError(f"figures.{name}: a '{kind}' figure shows a slide, but its cohort has only features.")
        if kind == "corruptions":  # it needs no model
            inputs = merged({"tiles": shard.inputs["tiles"]} for shard in inputs["predictions"][0].inputs["features"])
        return self._job(FigureTask(name=name, kind=kind, table=table), inputs)

    def _model(self, name: str, experiment: Experiment) -> Job:
        runs = Runs(self.graph, experiment)
        cohort, members = runs.cohort, list(runs.runs.values())
        model = ModelDescription(
            experiment=name,
            target=cohort.target.choice,
            unit=cohort.config.bags_by,
            **experiment.policy.model_dump(),
            top_k=experiment.last.method.prediction_top_k,
            runs=members,
            notes=cohort.notes + runs.notes,
        )
        inputs = merged({"runs": [runs.jobs[run.key]]} for run in members)
        encoders = [each.features.weights for each in (members[0], *members[0].features.runs)]
        inputs |= merged({"weights": self.graph.weights_jobs(each, cohort)} for each in encoders)
        if cohort.config.features:  # by which it will know its training bags
            inputs["features"] = runs.validation_inputs()["features"]
        if runs.ruling:
            inputs["predictions"] = [scoring_job(self.graph, runs.ruling.values(), runs.validation_inputs(), cohort)]
        seen, averaging = runs.seen_profiles()
        fittings = [runs.fitting(key, seen) for key in runs.runs]
        task = ModelTask(name=name, model=model, policy=runs.policy, fittings=fittings)
        return self._job(task, inputs | {"profiles": [averaging]})

    def _report(self) -> Job:
        """Of the tables and figures among the targets or, if there are none, of all."""
        shown = [key for key in self.targets if key[0] in ("table", "figure")]
        shown = shown or [key for key in self._makers if key[0] in ("table", "figure")]
        raise_all(self.expand(shown))
        jobs = [self.output(*key) for key in shown]
        tables = [job.task for job in jobs if isinstance(job.task, TableTask)]
        figures = [job.name for job in jobs if isinstance(job.task, FigureTask)]
        cohorts = dict.fromkeys(name for table in tables for cell in table.cells for name in cell.cohorts)
        cohorts = cohorts or {Runs(self.graph, each).cohort.name: None for each in self.experiments.values()}
        task = ReportTask(
            name="report",
            cohorts=[cohort_summary(self.graph, self.graph.cohort(name)) for name in cohorts],
            tables=tables,
            figures=figures,
            config=self.config.model_dump(mode="json", by_alias=True, exclude_unset=True),
        )
        return self._job(
            task,
            merged({"predictions": job.inputs.get("predictions", [])} for job in jobs),
            tables=[sections_path(table.name) for table in tables],
            figures=[output_files("figure", name)[0] for name in figures],
        )


def cohort_summary(graph: Graph, cohort: Cohort) -> CohortSummary:
    """An external cohort has no folds; of several, the first stands for all."""
    fold = cohort.folds[0] if cohort.is_split else None
    parts = {part: getattr(fold, part) for part in PARTS} if fold else {"all": cohort.samples}
    strata = cohort.config.target.strata([sample.label for sample in cohort.samples])
    counts = Counter((part, each.center, strata[each.label]) for part, samples in parts.items() for each in samples)
    return CohortSummary(
        name=cohort.name,
        patients=len({sample.patient for sample in cohort.samples}),
        slides=graph.manifest({sample.key: sample.id for sample in cohort.samples}),
        folds=len(cohort.folds) if fold else 0,
        counts=[(*key, count) for key, count in counts.items()],
        tiling=None if cohort.config.features else cohort.config.tiles,
        excluded=cohort.excluded,
        notes=cohort.notes,
        labels=[note for note in cohort.notes if note in (SYNTHETIC_NOTE, cohort.config.note)],
    )

"""The plan: every named output that a config defines, the jobs behind it, and the files that hand them over."""

from collections.abc import Callable, Iterable
from functools import partial

from filelock import FileLock

from slidebag.errors import SlidebagError, raise_all, unknown
from slidebag.files import read_json, write_json
from slidebag.plan.cells import CellPlanner
from slidebag.plan.config import Config, FigureConfig, Row, TableConfig
from slidebag.plan.entries import Entry, figure_entries, table_entries
from slidebag.plan.experiments import Experiment, resolve
from slidebag.plan.graph import Graph
from slidebag.plan.jobs import with_ancestors
from slidebag.plan.outputs import Key, Output, cohort_summary, output_files
from slidebag.plan.paths import LOCATIONS, STORE, manifest_path, sections_path
from slidebag.plan.settings_in_effect import unused_settings
from slidebag.plan.staleness import Audit
from slidebag.plan.tasks import FigureOrder, ModelDescription, ModelOrder, ReportOrder, TableOrder


class Plan:
    """Checks the whole config at once, but reads a cohort only for an output that needs it."""

    def __init__(self, config: Config, problems: list[str] | None = None) -> None:
        """With `problems`, a sheet's bad rows are noted there and planning goes on without them."""
        self.config, self.graph = config, Graph(config, problems)
        self.outputs: dict[Key, Output] = {}
        self._cells = CellPlanner(self.graph)
        self.experiments = experiments = {name: resolve(config, name) for name in config.experiments}
        self._makers: dict[Key, Callable[[], Output]] = {}
        tables = config.tables or {"experiments": TableConfig(rows=[Row(experiment=name) for name in experiments])}
        entries = {name: table_entries(config, name, table) for name, table in tables.items()}
        raise_all(unused_settings(config, experiments, entries))
        for name, table in tables.items():
            self._makers["table", name] = partial(self._table, name, table, entries[name])
            self._makers["figure", f"{name}_roc"] = partial(self._table_figure, "roc", name)
        for name, figure in config.figures.items():
            self._makers["figure", name] = self._figure_maker(name, figure, list(tables))
        self._makers |= {("model", name): partial(self._model, name, each) for name, each in experiments.items()}
        self._makers["report", "report"] = self._report
        names = [name for _, name in self._makers]
        raise_all(f"targets: {unknown('output', name, names)}" for name in config.targets or [] if name not in names)

    @property
    def targets(self) -> list[Key]:
        """What `all` builds. A table brings its ROC curves."""
        chosen = self.config.targets
        return [
            key for key in self._makers if chosen is None or key[1] in chosen or key[1].removesuffix("_roc") in chosen
        ]

    def expand(self, keys: Iterable[Key] | None = None) -> list[str]:
        """Plan these outputs (by default, all that are defined), and return what stands in the way of any."""
        problems = []
        for key in self._makers if keys is None else keys:
            try:
                self.output(*key)
            except SlidebagError as error:
                problems += str(error).splitlines()
        return list(dict.fromkeys(problems))

    def output(self, kind: str, name: str) -> Output:
        if (kind, name) not in self._makers:
            raise SlidebagError(unknown(kind, name, [known for other, known in self._makers if other == kind]))
        if (kind, name) not in self.outputs:
            output = self.outputs[kind, name] = self._makers[kind, name]()
            self.graph.manifests[output.key] = output.content
        return self.outputs[kind, name]

    def hand_over(self) -> None:
        """Write what jobs read, and forget finished jobs whose files have since gone or changed."""
        STORE.mkdir(parents=True, exist_ok=True)
        self.write_manifests()
        with FileLock(STORE / "plan.lock"):
            write_json(LOCATIONS, (read_json(LOCATIONS) if LOCATIONS.exists() else {}) | self.graph.locations)
            audit = Audit(self.graph.jobs.values(), self.graph.fingerprints)
            self.graph.fingerprints.save()
        for key, output in self.outputs.items():
            audit.stamp(key, output)

    def write_manifests(self) -> None:
        for key, content in self.graph.manifests.items():
            if not manifest_path(key).exists():
                write_json(manifest_path(key), content, sort_keys=False)

    def _table(self, name: str, table: TableConfig, entries: list[Entry]) -> Output:
        return Output(*self._cells.order(name, table.title or name, entries, table.published))

    def _figure_maker(self, name: str, figure: FigureConfig, tables: list[str]) -> Callable[[], Output]:
        if not figure.table:
            return partial(self._experiment_figure, name, figure.kind, figure_entries(self.config, name, figure))
        if figure.table not in tables:
            raise SlidebagError(f"figures.{name}: {unknown('table', figure.table, tables)}")
        return partial(self._table_figure, figure.kind, figure.table)

    def _table_figure(self, kind: str, table: str) -> Output:
        source = self.output("table", table)
        assert isinstance(source.order, TableOrder)
        return Output(FigureOrder(kind=kind, table=source.order), source.jobs)

    def _experiment_figure(self, name: str, kind: str, entries: list[Entry]) -> Output:
        order, jobs = self._cells.order(name, name, entries)
        if kind != "tsne" and not order.cells[0].tiling:
            raise SlidebagError(f"figures.{name}: a '{kind}' figure shows a slide, but its cohort has only features.")
        if kind == "corruptions":  # it needs tiles, and no model
            jobs = with_ancestors(jobs, steps=("tile", "draw"))
        return Output(FigureOrder(kind=kind, table=order), jobs)

    def _model(self, name: str, experiment: Experiment) -> Output:
        trained = self.graph.trained(experiment)
        model = ModelDescription(
            experiment=name,
            classes=trained.cohort.classes,
            positive=trained.cohort.positive,
            decision=experiment["decision"],
            top_k=experiment.prediction_top_k,
            runs=list(trained.runs.values()),
            notes=trained.cohort.notes,
        )
        jobs = [trained.jobs[run.path] for run in model.runs]
        if validation := list(self.graph.validation(experiment, trained).values()):
            needs = self.graph.validation_inputs(validation, trained)
            jobs.append(self.graph.predicted(validation, needs, trained.cohort, [trained.cohort.development]))
        order = ModelOrder(model=model, validation=[each.path for each in validation])
        read = ("train", "finetune", "dictionary", "weights", "predict", "import_features", "draw")
        return Output(order, with_ancestors(jobs, steps=read))

    def _report(self) -> Output:
        """Of the tables and figures among the targets or, if there are none, of all."""
        shown = [key for key in self.targets if key[0] in ("table", "figure")]
        shown = shown or [key for key in self._makers if key[0] in ("table", "figure")]
        raise_all(self.expand(shown))
        tables = [order for key in shown if isinstance(order := self.output(*key).order, TableOrder)]
        cohorts = dict.fromkeys(name for table in tables for cell in table.cells for name in cell.cohorts)
        order = ReportOrder(
            cohorts=[cohort_summary(self.graph, self.graph.cohort(name)) for name in cohorts],
            tables=tables,
            figures=[name for kind, name in shown if kind == "figure"],
            config=self.config.model_dump(mode="json", by_alias=True, exclude_unset=True),
        )
        files = [sections_path(name) if kind == "table" else output_files(kind, name)[0] for kind, name in shown]
        return Output(order, list(dict.fromkeys(job for key in shown for job in self.output(*key).jobs)), files)

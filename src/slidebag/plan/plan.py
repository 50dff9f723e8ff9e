"""The plan that the Snakefile consults: every named output, the jobs behind it, and the files that hand them over."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from slidebag.errors import SlidebagError, raise_all, unknown
from slidebag.files import read_json, write_json, write_text
from slidebag.plan.config import Config, FigureConfig, Row, TableConfig
from slidebag.plan.experiments import resolve
from slidebag.plan.graph import Graph, Job
from slidebag.plan.paths import FIGURES, LOCATIONS, ORDERS, STORE, TABLES, manifest_path
from slidebag.plan.receipts import drop_if_stale
from slidebag.plan.specs import Strict
from slidebag.plan.tables import Entry, CellPlanner, figure_entries, table_entries
from slidebag.plan.tasks import FigureOrder, TableOrder

TABLE_FORMATS, FIGURE_FORMATS = (".csv", ".md", ".tex"), (".png", ".pdf")


@dataclass(frozen=True)
class Output:
    """A table or figure. Its path has no key, so its order, rewritten only on change, is its rule's input."""

    order: Strict
    jobs: list[Job]


class Plan:
    def __init__(self, config: Config) -> None:
        self.config, self.graph = config, Graph(config)
        self._cells = CellPlanner(self.graph)
        self._makers: dict[tuple[str, str], Callable[[], Output]] = {}
        self.outputs: dict[tuple[str, str], Output] = {}
        for name in config.experiments:
            resolve(config, name)
        tables = config.tables or {"experiments": TableConfig(rows=[Row(experiment=name) for name in config.experiments])}
        for name, table in tables.items():
            self._makers["table", name] = partial(self._table, name, table.title or name, table_entries(config, name, table))
            self._makers["figure", f"{name}_roc"] = partial(self._table_figure, "roc", name)
        for name, figure in config.figures.items():
            self._makers["figure", name] = self._figure_maker(name, figure, list(tables))
        names = [name for _, name in self._makers]
        raise_all(f"targets: {unknown('table or figure', name, names)}" for name in config.targets or [] if name not in names)

    @property
    def targets(self) -> list[tuple[str, str]]:
        """What `all` builds. A table brings its ROC curves."""
        chosen = self.config.targets
        return [key for key in self._makers if chosen is None or key[1] in chosen or key[1].removesuffix("_roc") in chosen]

    def expand(self, keys: Iterable[tuple[str, str]] | None = None) -> list[str]:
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
            self.outputs[kind, name] = self._makers[kind, name]()
        return self.outputs[kind, name]

    def hand_over(self) -> None:
        """Write what jobs read, and forget finished jobs whose files have since gone or changed."""
        STORE.mkdir(parents=True, exist_ok=True)
        with FileLock(STORE / "plan.lock"):
            write_json(LOCATIONS, (read_json(LOCATIONS) if LOCATIONS.exists() else {}) | self.graph.locations)
            self.graph.fingerprints.save()
        for key, content in self.graph.manifests.items():
            if not manifest_path(key).exists():
                write_json(manifest_path(key), content)
        for (kind, name), output in self.outputs.items():
            write_text(order_path(kind, name), output.order.model_dump_json())
        for job in self.graph.jobs.values():
            drop_if_stale(job.receipt)

    def _table(self, name: str, title: str, entries: list[Entry]) -> Output:
        return Output(*self._cells.order(name, title, entries))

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
        return Output(FigureOrder(kind=kind, table=order), jobs)


def order_path(kind: str, name: str) -> Path:
    return ORDERS / kind / f"{name}.json"


def output_files(kind: str, name: str) -> list[Path]:
    folder, suffixes = {"table": (TABLES, TABLE_FORMATS), "figure": (FIGURES, FIGURE_FORMATS)}[kind]
    return [folder / f"{name}{suffix}" for suffix in suffixes]

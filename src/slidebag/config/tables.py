"""Expanding the config's tables and figures into their cells."""

from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

from slidebag.config.experiments import Experiment, resolve
from slidebag.config.schema import Config, FigureConfig, Settings, TableConfig
from slidebag.errors import SlidebagError, unknown
from slidebag.methods.base import methods_giving
from slidebag.records import validated

MOST_CELLS = 10_000
OWN = "test"  # the name of a cohort's own test set
# What the method of a figure's experiment must give.
FIGURE_NEEDS = {"selection": ("gate", "encoder"), "tsne": ("dictionary",), "attention": ("dictionary",)}


@dataclass(frozen=True)
class CellConfig:
    """A row of a table's config with one value chosen for each varied setting."""

    name: str
    label: str
    experiment: Experiment
    varied: dict[str, Any]
    test_set: str = OWN
    reference: int | None = None
    block: dict[str, Any] = field(default_factory=dict)


def table_cells(config: Config, name: str, table: TableConfig) -> list[CellConfig]:
    """The table's cells in order. This reads no data, so it can check every table's definition at once."""
    where = f"tables.{name}"
    cells: list[CellConfig] = []
    known_sets = [OWN, *config.test_sets]
    for chosen in table.test_sets:
        if chosen not in known_sets:
            raise SlidebagError(f"{where}: {unknown('test set', chosen, known_sets)}")
    per_block = sum(_count(config, row.vary, where) for row in table.rows)
    if _count(config, table.vary, where) * len(table.test_sets) * per_block > MOST_CELLS:
        raise SlidebagError(f"{where} has more than {MOST_CELLS:,} cells. Vary fewer settings at once.")
    for shared, chosen in product(_combinations(config, table.vary, where), table.test_sets):
        block: list[tuple[int, CellConfig]] = []
        for number, row in enumerate(table.rows):
            for own in _combinations(config, row.vary, where):
                changes = table.set.stated | shared | row.set.stated | own
                try:
                    experiment = resolve(config, row.experiment).with_settings(changes)
                except SlidebagError as error:
                    raise SlidebagError(f"{where}, row {row.experiment}: {error}") from error
                if experiment["cohort"] not in config.cohorts:
                    raise SlidebagError(f"{where}: {unknown('cohort', experiment['cohort'], config.cohorts)}")
                varied = {key: changes[key] for key in shared | row.set.stated | own}
                reference = _reference(config, block, number, experiment, len(table.rows))
                reference = None if reference is None else len(cells) + reference
                label = row.label or row.experiment
                block.append((number, CellConfig(row.experiment, label, experiment, varied, chosen, reference, shared)))
        cells += [cell for _, cell in block]
    return cells


def _reference(
    config: Config, block: list[tuple[int, CellConfig]], row: int, experiment: Experiment, rows: int
) -> int | None:
    """The first row's cell that agrees with this one on most of its varied settings. In a lone row, the first.

    Only cells with its kind of target count.
    """

    def kind(each: Experiment) -> str:
        return config.cohorts[each["cohort"]].target.name

    alike = [place for place, (_, cell) in enumerate(block) if kind(cell.experiment) == kind(experiment)]
    if not alike or block[alike[0]][0] == row:
        return alike[0] if alike and rows == 1 else None
    firsts = {place: block[place][1] for place in alike if block[place][0] == block[alike[0]][0]}
    own = {name: experiment[name] for name in {name for cell in firsts.values() for name in cell.varied}}
    return max(firsts, key=lambda place: sum(own[name] == value for name, value in firsts[place].varied.items()))


def _values(config: Config, name: str, values: list[Any] | str, where: str) -> list[Any]:
    if not isinstance(values, str):
        return values
    if values not in config.sweeps:
        raise SlidebagError(
            f"{where}: vary.{name} takes a list or a sweep's name: {unknown('sweep', values, config.sweeps)}"
        )
    return config.sweeps[values]


def _count(config: Config, vary: dict[str, Any], where: str) -> int:
    return prod(len(_values(config, name, values, where)) for name, values in vary.items())


def _combinations(config: Config, vary: dict[str, Any], where: str) -> list[dict[str, Any]]:
    axes = []
    for name, given in vary.items():
        values = _values(config, name, given, where)
        # A value may bring other settings along: `cohort: [a, {cohort: b, seeds: 1}]`.
        changes = [value if isinstance(value, dict) and name in value else {name: value} for value in values]
        axes.append([validated(Settings, each, f"{where}.vary").stated for each in changes])
    return [{name: value for part in parts for name, value in part.items()} for parts in product(*axes)]


def figure_cells(config: Config, name: str, figure: FigureConfig) -> list[CellConfig]:
    """The cells that a figure of one experiment shows."""
    chosen = str(figure.experiment)
    experiment = resolve(config, chosen)
    if (needed := FIGURE_NEEDS.get(figure.kind)) and experiment.last.kind.gives not in needed:
        raise SlidebagError(f"figures.{name}: a '{figure.kind}' figure needs `method: {methods_giving(*needed)}`.")
    cells = [CellConfig(chosen, chosen, experiment, {})]
    if figure.kind == "attention" and (before := experiment.upstream):
        cells.append(CellConfig(before.last.kind.name, before.last.kind.name, before, {}))
    return cells

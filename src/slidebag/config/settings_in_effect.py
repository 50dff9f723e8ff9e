"""Refusing settings that would change nothing, so that no table shows a setting that its numbers do not reflect."""

from collections.abc import Collection, Iterator

from slidebag.aggregators.base import AGGREGATORS, Aggregator
from slidebag.config.experiments import Experiment, Stage
from slidebag.config.options import owners
from slidebag.config.schema import Config, Settings
from slidebag.config.tables import CellConfig
from slidebag.errors import SlidebagError, listing
from slidebag.transforms.base import STAINS

SPELT_IN_SEVERAL_WAYS = ("seeds", "weights")  # a count or a list; two paths to one file


def unused_settings(
    config: Config, experiments: dict[str, Experiment], tables: dict[str, list[CellConfig]]
) -> Iterator[str]:
    """Options that reach no component that has them. Where a table varies the aggregator, those are defaults."""
    cells = [CellConfig(name, name, experiment, {}) for name, experiment in experiments.items()]
    cells += [cell for each in tables.values() for cell in each]
    for name, stated in config.experiments.items():
        heirs = {other for other in config.experiments if name in _ancestry(config, other)}
        yield from _unused(f"experiments.{name}", stated.stated, [cell for cell in cells if cell.name in heirs])
    for name, table in config.tables.items():
        yield from _unused(f"tables.{name}", table.set.stated, tables[name])
        for setting in {setting for cell in tables[name] for setting in cell.varied}:
            showing = [cell for cell in tables[name] if setting in cell.varied]
            yield from _unused(f"tables.{name}", [setting], showing)


def _ancestry(config: Config, name: str | None) -> Iterator[str]:
    while name:
        yield name
        name = config.experiments[name].parent


def _unused(where: str, settings: Collection[str], cells: list[CellConfig]) -> Iterator[str]:
    for setting, stain in ((setting, stain) for setting in settings for stain in STAINS):
        if setting in STAINS[stain].model_fields and all(cell.experiment["stain"] != stain for cell in cells):
            yield f"{where}: `{setting}` has no effect without `stain: {stain}`. Remove it, or choose that."
    if any("aggregator" in cell.varied for cell in cells):
        return
    stages = [stage for cell in cells for stage in cell.experiment.stages]
    used = sorted({stage.settings["aggregator"] for stage in stages})
    reached = {name for stage in stages for name in _options_in_effect(stage)}
    for setting in sorted(set(settings) - reached - Settings.model_fields.keys()):
        if owning := [_owner(each, setting) for each in owners(setting) if issubclass(each, Aggregator)]:
            yield (
                f"{where}: `{setting}` has no effect on {listing(used)}; it belongs to "
                f"{listing(owning)}. Remove it, or choose that `aggregator`."
            )


def _options_in_effect(stage: Stage) -> set[str]:
    options = AGGREGATORS[stage.settings["aggregator"]].model_fields.keys() - stage.overruled.keys()
    return options | stage.kind.model_fields.keys()


def _owner(aggregator: type[Aggregator], setting: str) -> str:
    return aggregator.name + (" (outside stages 1 and 2)" if setting in aggregator.without_tile_losses else "")


def refuse_one_run_twice(table: str, first: CellConfig, second: CellConfig) -> None:
    """For two cells that come to the same predictions."""
    stated = [name for cell in (first, second) for stage in cell.experiment.stages for name in stage.stated]
    for name in dict.fromkeys([*Settings.model_fields, *first.experiment.shared, *stated]):
        values = first.experiment[name], second.experiment[name]
        if values[0] != values[1] and name not in SPELT_IN_SEVERAL_WAYS:
            rows = listing(dict.fromkeys([first.label, second.label]))
            raise SlidebagError(
                f"tables.{table}: `{name}` has no effect on {rows} with {second.experiment['aggregator']} on cohort "
                f"'{second.experiment['cohort']}', so {values[0]} and {values[1]} would show one run twice. Vary it "
                "only in rows where it applies."
            )

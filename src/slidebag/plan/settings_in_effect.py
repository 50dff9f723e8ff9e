"""Refusing settings that would change nothing, so that no table shows a setting that its numbers do not reflect."""

from collections.abc import Iterable, Iterator

from slidebag.errors import SlidebagError, listing
from slidebag.plan.config import Config, Settings
from slidebag.plan.entries import Entry
from slidebag.plan.experiments import Experiment
from slidebag.plan.recipes import aggregators_with, settings_of
from slidebag.plan.specs import Head

AGGREGATOR_SETTINGS = set(Head.model_fields) - {"aggregator"}
SPELT_IN_SEVERAL_WAYS = ("seeds", "weights")  # a count or a list; two paths to one file


def unused_settings(
    config: Config, experiments: dict[str, Experiment], tables: dict[str, list[Entry]]
) -> Iterator[str]:
    """Aggregator settings that reach no aggregator that has them. Where a table varies that, they are defaults."""
    entries = [Entry(name, name, experiment, {}) for name, experiment in experiments.items()]
    entries += [entry for each in tables.values() for entry in each]
    for name, stated in config.experiments.items():
        heirs = {other for other in config.experiments if name in _ancestry(config, other)}
        yield from _unused(f"experiments.{name}", stated.stated, [entry for entry in entries if entry.name in heirs])
    for name, table in config.tables.items():
        yield from _unused(f"tables.{name}", table.set.stated, tables[name])
        for setting in {setting for entry in tables[name] for setting in entry.varied}:
            showing = [entry for entry in tables[name] if setting in entry.varied]
            yield from _unused(f"tables.{name}", [setting], showing)


def _ancestry(config: Config, name: str | None) -> Iterator[str]:
    while name:
        yield name
        name = config.experiments[name].parent


def _unused(where: str, settings: Iterable[str], entries: list[Entry]) -> Iterator[str]:
    if any("aggregator" in entry.varied for entry in entries):
        return
    stages = {(stage["aggregator"], stage.method) for entry in entries for stage in entry.experiment.stages}
    for setting in sorted(AGGREGATOR_SETTINGS.intersection(settings)):
        if not any(setting in settings_of(*stage) for stage in stages):
            yield (
                f"{where}: `{setting}` has no effect on {listing(sorted({name for name, _ in stages}))}; it belongs to "
                f"{listing(aggregators_with(setting))}. Remove it, or choose that `aggregator`."
            )


def refuse_one_run_twice(table: str, first: Entry, second: Entry) -> None:
    """For two cells that come to the same predictions."""
    for name in Settings.model_fields:
        values = first.experiment.setting(name), second.experiment.setting(name)
        if values[0] != values[1] and name not in SPELT_IN_SEVERAL_WAYS:
            rows = listing(dict.fromkeys([first.label, second.label]))
            raise SlidebagError(
                f"tables.{table}: `{name}` has no effect on {rows} with {second.experiment['aggregator']} on cohort "
                f"'{second.experiment['cohort']}', so {values[0]} and {values[1]} would show one run twice. Vary it "
                "only in rows where it applies."
            )

"""Running a config, and building an aggregator, from Python."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slidebag.aggregators.base import AGGREGATORS
from slidebag.config.experiments import Stage
from slidebag.config.schema import Settings, load_config
from slidebag.config.yaml_files import read_yaml
from slidebag.errors import SlidebagError, raise_all, unknown
from slidebag.files import spreadsheet_text, write_text
from slidebag.graph.outputs import TableTask
from slidebag.graph.plan import Plan
from slidebag.methods.base import METHODS
from slidebag.plugins import PluginFiles, use_plugins
from slidebag.records import digest, validated
from slidebag.store.paths import ENSEMBLES, MODELS, PREDICTIONS, STORE, TABLES, VALIDATION
from slidebag.targets.base import TARGETS
from slidebag.workflow.launch import snakemake_command
from slidebag.workflow.watching import Watcher

if TYPE_CHECKING:
    import pandas as pd

    from slidebag.mil.contract import Network


@dataclass(frozen=True)
class Results:
    """Each by the name of its table, with the columns of that table's CSV file."""

    tables: dict[str, pd.DataFrame]
    predictions: dict[str, pd.DataFrame]
    validation: dict[str, pd.DataFrame]
    ensembles: dict[str, pd.DataFrame]  # where no run trained on a test slide
    models: dict[str, Path]  # for `load_model`, by experiment


def run(config: str | PathLike[str] | dict[str, Any] = "config.yaml", options: Sequence[str] = ()) -> Results:
    """Build a config's targets in the working directory, as `slidebag run` does. `options` are Snakemake's."""
    path = _saved(config) if isinstance(config, dict) else Path(config)
    plan = Plan(load_config(read_yaml(path), "config" if isinstance(config, dict) else str(path)))
    raise_all(plan.expand(plan.targets))
    command = snakemake_command(["all", f"--configfile={path.absolute()}", *map(str, options)])
    if (watcher := Watcher(command)).run():
        raise SlidebagError("\n".join(watcher.errors) or "The workflow failed. Its output, above, says why.")
    tables = [task for key in plan.targets if isinstance(task := plan.output(*key).task, TableTask)]

    def frames(folder: Path) -> dict[str, pd.DataFrame]:
        paths = ((table, folder / f"{table.name}.csv") for table in tables)
        return {table.name: _read_frame(path, table) for table, path in paths if path.exists()}

    models = {name: MODELS / name for step, name in plan.targets if step == "model"}
    return Results(frames(TABLES), frames(PREDICTIONS), frames(VALIDATION), frames(ENSEMBLES), models)


def _saved(config: dict[str, Any]) -> Path:
    """In a file, which cluster jobs read too."""
    text = json.dumps(
        config, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value), ensure_ascii=False
    )
    write_text(path := STORE / "configs" / f"{digest(text)}.yaml", text)
    return path


def _read_frame(path: Path, table: TableTask) -> pd.DataFrame:
    """Names stay as the user wrote them: `007` is no number, `NA` no gap, and `=1` has no quote before it."""
    import pandas as pd

    def text(cell: str) -> str:
        return cell[1:] if cell == spreadsheet_text(cell[1:]) else cell

    names = ["experiment", "test_set", "slide_id", "patient_id", "positive_class", "reference", "remarks", "note"]
    names += ["label", "prediction"] if any(TARGETS[cell.target.name].has_classes for cell in table.cells) else []
    names += [name for cell in table.cells for name, value in cell.varied.items() if isinstance(value, str)]
    if not path.read_text("utf-8").strip():  # every run diverged
        return pd.DataFrame()
    return pd.read_csv(path, converters=dict.fromkeys(names, text), keep_default_na=False, na_values=[""])


def build_aggregator(name: str, features: int, classes: int, plugins: PluginFiles = (), **settings: Any) -> Network:
    """An untrained torch module. `settings` are its options in the config, and `recipe` or `loss`."""
    from slidebag.models.assembly import build_network

    use_plugins(plugins)
    stage = Stage(METHODS.default, validated(Settings, settings | {"aggregator": name}, "options").stated)
    allowed = ["recipe", "loss", *AGGREGATORS[name].model_fields]
    raise_all(f"aggregator '{name}': {unknown('option', key, allowed)}" for key in settings if key not in allowed)
    target = TARGETS.default.chosen_with(outputs=classes, loss=stage.loss)
    return build_network(stage.aggregator, features, target)

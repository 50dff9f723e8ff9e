"""results/report.html: one page with no scripts and no outside files. Pictures are capped, so it stays light."""

import base64
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure
from PIL import Image

from slidebag.errors import listing
from slidebag.evaluation.results import CellResult
from slidebag.features import hdf5
from slidebag.files import read_json
from slidebag.graph.outputs import Cell, CohortSummary, ReportTask, TableTask
from slidebag.report.charts import intervals
from slidebag.report.diagnostics import training_and_errors, worst_mistakes
from slidebag.report.provenance import provenance
from slidebag.report.style import rendered
from slidebag.slides.outliers import outliers
from slidebag.store.manifests import read_manifest
from slidebag.store.paths import FIGURES, sections_path
from slidebag.targets.base import TARGETS

MOST_MASKS, MOST_EXPERIMENTS, MOST_ROWS = 24, 12, 16


def render_report(report: ReportTask) -> str:
    loader = PackageLoader("slidebag.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_without_folders)
    environment.filters["embedded"] = embedded
    cells = [cell for table in report.tables for cell in table.cells]
    figures = {name: FIGURES / f"{name}.png" for name in report.figures}
    curves = {table.name: _curves(table, figures) for table in report.tables}
    tables = {table.name: read_json(sections_path(table.name)) for table in report.tables}
    cohorts = [_cohort(cohort, cells) for cohort in report.cohorts]
    others = {name: path for name, path in figures.items() if all(path not in each for each in curves.values())}
    config = _without_folders(report.config)
    return environment.get_template("report.html.jinja").render(
        labels=list(dict.fromkeys(note for cohort in report.cohorts for note in cohort.labels)),
        answer=_answer(report.tables[0], tables[report.tables[0].name][0]) if tables else None,
        concerns=list(_concerns(tables, cohorts)),
        cohorts=cohorts,
        tables=tables,
        meanings=dict.fromkeys(TARGETS[cell.target.name].meaning for cell in cells),
        curves=curves,
        figures={name: (path, Image.open(path).info.get("Description", "")) for name, path in others.items()},
        experiments=_experiments(report),
        provenance=provenance(),
        config=yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110),
    )


def embedded(picture: Path | Figure | Image.Image, width: int) -> Markup:
    """A data URL of the picture, at most `width` pixels wide."""
    if isinstance(picture, Figure):
        picture = rendered(picture, dpi=130)
    image = (Image.open(picture) if isinstance(picture, Path) else picture).convert("RGB")
    image.thumbnail((width, 4 * width))
    image.save(data := io.BytesIO(), "webp", quality=80, method=2)
    return Markup("data:image/webp;base64," + base64.b64encode(data.getvalue()).decode())


def _without_folders(value: Any) -> Any:
    """The page is passed on, and an absolute path tells of users and machines. A file keeps its name."""
    if isinstance(value, dict):
        return {name: _without_folders(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    if type(value) is not str:
        return value
    value = value.replace(f"{Path.cwd()}/", "")
    return re.sub(r"^/.*/(?=.)|(?<![^\s'\"(])/(?:[^/\s]+/)+", "…/", value)


def _answer(table: TableTask, section: dict[str, Any]) -> dict[str, Any]:
    header, *rows = section["gist"]
    left_out = max(0, len(rows) - MOST_ROWS)
    plot = intervals(table, MOST_ROWS)
    return {"title": section["title"], "header": header, "rows": rows[:MOST_ROWS], "left_out": left_out, "plot": plot}


def _concerns(tables: dict[str, list[dict[str, Any]]], cohorts: list[dict[str, Any]]) -> Iterator[tuple[str, str, str]]:
    """Each one's place on the page, its subject and its text."""
    for cohort in cohorts:
        about = cohort["about"]
        texts = [note for note in about.notes if note not in about.labels]
        for slides, fault in (
            (cohort["outliers"], "Tiles or tissue masks stand out"),
            (cohort["dropped"], "Some tiles could not be decoded"),
            (about.excluded, "Left out"),
        ):
            texts += [f"{fault}: {listing(slides, 3)}."] if slides else []
        yield from ((f"cohort-{about.name}", about.name, text) for text in texts)
    for name, sections in tables.items():
        yield from ((f"table-{name}", each["title"], text) for each in sections for text in each["concerns"])


def _curves(table: TableTask, figures: dict[str, Path]) -> dict[Path, str]:
    """The figures that it brings, with their titles."""
    firsts = (next(iter(TARGETS[cell.target.name].plots.items())) for cell in table.cells)
    return {figures[name]: title for kind, title in firsts if (name := f"{table.name}_{kind}") in figures}


def _cohort(cohort: CohortSummary, cells: list[Cell]) -> dict[str, Any]:
    ids, tiled, grids, dropped = read_manifest(cohort.slides), [], {}, {}
    folder = next((cell.features for cell in cells if cell.cohorts[1] == cohort.name), None)
    for key, name in ids.items() if cohort.tiling else []:
        if cohort.tiling and (path := cohort.tiling.path(key)).exists() and (grid := hdf5.read_grid(path)):
            about = hdf5.read_about(path)
            tiled.append({"id": name, "tiles": len(grid.coords), "mpp": grid.mpp, "mask": Path(about["mask"])})
            if "mpp" in about:  # a slide that no table has needed since format 1 records too little to compare
                grids[name] = grid, about["mpp"]
        if folder and (path := folder / f"{key}.h5").exists() and (lost := hdf5.read_about(path)["dropped_tiles"]):
            dropped[name] = lost
    tiled.sort(key=lambda slide: slide["tiles"])
    unusual = outliers(grids)
    # Tissue detection fails where slides stand out or have few tiles, so half of the pictures go to those.
    suspects = sorted(range(len(tiled)), key=lambda number: tiled[number]["id"] not in unusual)[: MOST_MASKS // 2]
    chosen = {*suspects, *np.linspace(0, len(tiled) - 1, len(suspects)).astype(int)}
    masks = [tiled[number] for number in sorted(chosen) if tiled[number]["mask"].exists()]
    return {
        "about": cohort,
        "slides": len(ids),
        "counts": cohort.count_table(),
        "tiled": tiled,
        "masks": masks,
        "dropped": dropped,
        "outliers": unusual,
    }


def _experiments(report: ReportTask) -> list[dict[str, Any]]:
    """One cell for each experiment and cohort: the one that varies least from the experiment as written."""
    chosen: dict[tuple[str, str], tuple[TableTask, Cell]] = {}
    cells = [(table, cell) for table in report.tables for cell in table.cells]
    for table, cell in sorted(cells, key=lambda pair: (pair[1].test_set != "test", len(pair[1].varied))):
        chosen.setdefault((cell.experiment, cell.cohorts[0]), (table, cell))
    found = []
    for table, cell in list(chosen.values())[:MOST_EXPERIMENTS]:
        if (result := CellResult.load(cell)).runs:
            name = table.describe(cell.model_copy(update={"label": cell.experiment}), without=["cohort"])
            title = f"{name} on {cell.cohorts[1]}" + (f", {cell.test_set}" if cell.test_set != "test" else "")
            found.append({"title": title, "figure": training_and_errors(result), "mistakes": worst_mistakes(result)})
    return found

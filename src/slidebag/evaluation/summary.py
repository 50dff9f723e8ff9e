"""A table's numbers: a row for each cell, a row for each cell and centre, and a row for each prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slidebag.evaluation.audit import audit
from slidebag.evaluation.intervals import Resampled, paired_difference, resample, summarize
from slidebag.evaluation.localization import Outlines, localization
from slidebag.evaluation.results import CellResult
from slidebag.plan.tasks import Cell, TableOrder


@dataclass(frozen=True)
class Summary:
    cells: pd.DataFrame
    centers: pd.DataFrame  # indexed by cell
    predictions: pd.DataFrame


def summarize_table(order: TableOrder) -> Summary:
    rows, by_center, predictions, outlines = [], [], [], Outlines()
    references: dict[int, Resampled] = {}
    needed = {cell.reference for cell in order.cells}
    for number, cell in enumerate(order.cells):
        result = CellResult(cell)
        values, identity = resample(result), _identity(order, cell)
        if number in needed:
            references[number] = values
        counts = {"n": len(result.truth), "runs": len(result.runs)}
        row = identity | counts | summarize(values) | {"diverged": len(cell.runs) - len(result.runs)}
        row |= _comparison(order, cell, values, references) | localization(result, outlines) | audit(result)
        rows.append(row | {f"published_{name}": value for name, value in cell.published.items()})
        for center in result.centers if len(result.centers) > 1 else []:
            by_center.append({"cell": number} | identity | _center(result, center))
        predictions += _predictions(result, identity)
    centers = pd.DataFrame(by_center).set_index("cell") if by_center else pd.DataFrame()
    return Summary(pd.DataFrame(rows), centers, pd.concat(predictions) if predictions else pd.DataFrame())


def _identity(order: TableOrder, cell: Cell) -> dict[str, Any]:
    settings = {name: str(cell.varied.get(name, "")) for name in order.varied}
    return {"experiment": cell.experiment} | settings | {"test_set": cell.test_set}


def _center(result: CellResult, center: str) -> dict[str, Any]:
    here = np.array([slide.center == center for slide in result.truth])
    counts = {"n": here.sum(), "runs": sum(here[run.slides].any() for run in result.runs)}
    return {"center": center} | counts | summarize(resample(result, center))


def _comparison(order: TableOrder, cell: Cell, values: Resampled, references: dict[int, Resampled]) -> dict[str, Any]:
    name, numbers = "", (np.nan,) * 3
    if cell.reference is not None and order.cells[cell.reference].truth == cell.truth:
        name, numbers = (
            order.describe(order.cells[cell.reference]),
            paired_difference(values, references[cell.reference]),
        )
    return {"reference": name} | dict(zip(("auc_diff", "auc_diff_low", "auc_diff_high"), numbers, strict=True))


def _predictions(result: CellResult, identity: dict[str, Any]) -> list[pd.DataFrame]:
    classes, frames = result.cell.classes, []
    for run in result.runs:
        slides = [result.truth[number] for number in run.slides]
        columns = identity | {"fold": run.scored.fold, "seed": run.scored.seed}
        columns |= {"slide_id": [slide.id for slide in slides], "label": [classes[slide.label] for slide in slides]}
        columns |= {"prediction": [classes[number] for number in run.decided]}
        columns |= {f"p_{name}": run.probabilities[:, number] for number, name in enumerate(classes)}
        frames.append(pd.DataFrame(columns).sort_values("slide_id"))
    return frames

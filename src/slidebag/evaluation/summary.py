"""A table's numbers: a row for each cell, a row for each cell and centre, and a row for each prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slidebag.evaluation.audit import audit
from slidebag.evaluation.centers import confounding
from slidebag.evaluation.comparison import Comparison, compare
from slidebag.evaluation.intervals import LEAST_PATIENTS, Resampled, resample, summarize
from slidebag.evaluation.localization import Outlines, localization
from slidebag.evaluation.results import CellResult
from slidebag.graph.outputs import Cell, TableTask

NO_CENTER = "(no centre)"


@dataclass(frozen=True)
class Summary:
    cells: pd.DataFrame
    centers: pd.DataFrame  # indexed by cell
    predictions: pd.DataFrame
    validation: pd.DataFrame


def summarize_table(table: TableTask) -> Summary:
    rows, by_center, predictions, validation, outlines = [], [], [], [], Outlines()
    references: dict[int, tuple[CellResult, Resampled]] = {}
    needed = {cell.reference for cell in table.cells}
    for number, cell in enumerate(table.cells):
        result = CellResult.load(cell)
        values, identity = resample(result), _identity(table, cell)
        if number in needed:
            references[number] = result, values
        reference, comparison = "", Comparison()
        if cell.reference is not None:
            reference = table.describe(table.cells[cell.reference])
            comparison = compare(result, values, *references[cell.reference])
        row = identity | _scores(result, values) | {"diverged": len(cell.runs) - len(result.runs)}
        row |= {"reference": reference, "auc_diff_seeds": comparison.seeds or np.nan}
        row |= dict(zip(("auc_diff", "auc_diff_low", "auc_diff_high"), comparison.numbers, strict=True))
        row |= localization(result, outlines) | audit(result) | confounding(result)
        row |= {f"published_{name}": value for name, value in cell.published.items()}
        remarks = [_one_class(row), *_gaps(result, values), comparison.remark]
        rows.append(row | {"remarks": "; ".join(filter(None, remarks))})
        for center in result.centers if len(result.centers) > 1 else []:
            by_center.append({"cell": number} | identity | _center(result.at_center(center), center))
        predictions += _predictions(result, identity)
        if cell.test_set == table.cells[0].test_set:  # on other test sets the cell has the same runs
            validation += _predictions(CellResult.load(cell, validation=True), identity)
    centers = pd.DataFrame(by_center).set_index("cell") if by_center else pd.DataFrame()
    return Summary(
        pd.DataFrame(rows), centers, _joined(predictions), _joined(validation).drop(columns="test_set", errors="ignore")
    )


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames) if frames else pd.DataFrame()


def _identity(table: TableTask, cell: Cell) -> dict[str, Any]:
    settings = {name: str(cell.varied.get(name, "")) for name in table.varied}
    return {"experiment": cell.experiment} | settings | {"test_set": cell.test_set}


def _scores(result: CellResult, values: Resampled) -> dict[str, Any]:
    classes = result.target.classes
    return {
        "n": len(result.used),
        "runs": len(result.runs),
        **summarize(values),
        "positive_class": classes[result.target.positive] if len(classes) == 2 else "",
        "one_class_runs": sum(len(set(run.decided)) == 1 < len(set(result.labels[run.slides])) for run in result.runs),
    }


def _center(result: CellResult, center: str) -> dict[str, Any]:
    values = resample(result)
    return {"center": center or NO_CENTER} | _scores(result, values) | {"remarks": "; ".join(_gaps(result, values))}


def _one_class(row: dict[str, Any]) -> str:
    return f"{row['one_class_runs']} of {row['runs']} runs predict one class" if row["one_class_runs"] else ""


def _gaps(result: CellResult, values: Resampled) -> list[str]:
    """Why a number or an interval is not there."""
    rarest = int(values.patients[0])
    if not result.runs or rarest >= LEAST_PATIENTS:
        return []
    if not rarest:
        return ["no AUC: a class has no test slide"]
    return [f"no AUC interval: a class has only {rarest} test patient{'s' if rarest > 1 else ''}"]


def _predictions(result: CellResult, identity: dict[str, Any]) -> list[pd.DataFrame]:
    classes, frames = result.target.classes, []
    for run in result.runs:
        slides = [result.truth[number] for number in run.slides]
        columns = identity | {"fold": run.scored.fold, "seed": run.scored.seed}
        columns |= {"slide_id": [slide.id for slide in slides], "label": [classes[slide.label] for slide in slides]}
        columns |= {"prediction": [classes[number] for number in run.decided]}
        columns |= {f"p_{name}": run.probabilities[:, number] for number, name in enumerate(classes)}
        frames.append(pd.DataFrame(columns).sort_values("slide_id"))
    return frames

"""A table's numbers: a row for each cell, for each of its centres and classes, and for each prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from slidebag.evaluation.audit import audit
from slidebag.evaluation.centers import confounding
from slidebag.evaluation.comparison import Comparison, compare
from slidebag.evaluation.intervals import LEAST_PATIENTS, Resampled, resample, summarize
from slidebag.evaluation.localization import Outlines, localization
from slidebag.evaluation.prediction_rows import prediction_rows
from slidebag.evaluation.results import CellResult
from slidebag.graph.outputs import Cell, TableTask

NO_CENTER = "(no centre)"
ENSEMBLE = "ensemble_"  # before the columns of the exported model
BY_CLASS = ("auc", "auprc", "sensitivity", "specificity")
Measured = tuple[CellResult, Resampled]


@dataclass(frozen=True)
class Summary:
    cells: pd.DataFrame
    centers: pd.DataFrame  # indexed by cell
    classes: pd.DataFrame  # likewise
    predictions: pd.DataFrame
    validation: pd.DataFrame
    ensembles: pd.DataFrame


def summarize_table(table: TableTask) -> Summary:
    rows, by_center, by_class, predictions, validation, ensembles = [], [], [], [], [], []
    references: dict[int, tuple[Measured, Measured | None]] = {}
    needed, outlines = {cell.reference for cell in table.cells}, Outlines()
    for number, cell in enumerate(table.cells):
        result, identity = CellResult.load(cell), _identity(table, cell)
        values, distances = resample(result), result.distances()
        model = (ensemble, resample(ensemble)) if (ensemble := result.ensemble()) else None
        if number in needed:
            references[number] = (result, values), model
        reference, comparison, its_model = "", Comparison(), None
        if cell.reference is not None:
            reference, its_model = table.describe(table.cells[cell.reference]), references[cell.reference][1]
            comparison = compare(result, values, *references[cell.reference][0])
        row = identity | _scores(result, values) | _threshold(result) | {"diverged": len(cell.runs) - len(result.runs)}
        row |= {"reference": reference, f"{values.metrics[0]}_diff_seeds": comparison.seeds or np.nan}
        row |= _gain(values, comparison) | localization(result, outlines) | audit(result) | confounding(result)
        row |= {"unfamiliar": np.mean([each > 1 for each in distances.values()])} if distances else {}
        if model:
            row |= _exported(model, its_model)
            ensembles += prediction_rows(model[0], identity, distances, by_run=False)
        row |= {f"published_{name}": value for name, value in cell.published.items()}
        remarks = [_one_class(row), *_gaps(result, values), comparison.remark]
        rows.append(row | {"remarks": "; ".join(filter(None, remarks))})
        by_center += [{"cell": number} | identity | each for each in _centers(result)]
        by_class += [{"cell": number} | identity | each for each in _classes(result)]
        predictions += prediction_rows(result, identity, distances)
        if cell.test_set == table.cells[0].test_set:  # on other test sets the cell has the same runs
            validation += prediction_rows(CellResult.load(cell, validation=True), identity, {})
    validated = _joined(validation).drop(columns="test_set", errors="ignore")
    return Summary(
        pd.DataFrame(rows), _by_cell(by_center), _by_cell(by_class), _joined(predictions), validated, _joined(ensembles)
    )


def _by_cell(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows).set_index("cell") if rows else pd.DataFrame()


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames) if frames else pd.DataFrame()


def _identity(table: TableTask, cell: Cell) -> dict[str, Any]:
    settings = {name: str(cell.varied.get(name, "")) for name in table.varied}
    return {"experiment": cell.experiment} | settings | {"test_set": cell.test_set}


def _scores(result: CellResult, values: Resampled) -> dict[str, Any]:
    runs, pooled = list(map(result.outcome, result.runs)), result.pooled if result.runs else None
    facts = result.target.facts(runs, pooled, result.cell.crossed)
    return {"n": len(result.used), "runs": len(result.runs)} | summarize(values) | facts


def _threshold(result: CellResult) -> dict[str, float]:
    found = [each for run in result.runs if (each := run.rule.threshold_of(result.target.positive)) is not None]
    return {"threshold": float(np.mean(found))} if found else {}


def _gain(values: Resampled, comparison: Comparison) -> dict[str, float]:
    names = (f"{values.metrics[0]}_diff{end}" for end in ("", "_low", "_high"))
    return dict(zip(names, comparison.numbers, strict=True))


def _exported(model: Measured, reference: Measured | None) -> dict[str, Any]:
    (result, values), comparison = model, compare(*model, *reference) if reference else Comparison()
    scores = _scores(result, values)
    kept = [name + end for name in values.metrics for end in ("", "_low", "_high")] + [*result.target.shown_facts]
    found = {name: scores[name] for name in kept} | _threshold(result) | _gain(values, comparison)
    return {ENSEMBLE + name: value for name, value in found.items()}


def _centers(result: CellResult) -> list[dict[str, Any]]:
    found = []
    for center in result.centers if len(result.centers) > 1 else []:
        values = resample(own := result.at_center(center))
        remarks = "; ".join(_gaps(own, values))
        found.append({"center": center or NO_CENTER} | _scores(own, values) | {"remarks": remarks})
    return found


def _classes(result: CellResult) -> list[dict[str, Any]]:
    """Each against the rest, if there are over two."""
    found = []
    for number, name in enumerate(result.target.classes) if len(result.target.classes) > 2 else []:
        values = resample(own := result.of_class(number))
        scores = {column: value for column, value in summarize(values).items() if column.startswith(BY_CLASS)}
        about = {"class": name, "n": int(own.labels[own.used].sum())}
        found.append(about | scores | {"remarks": "; ".join(_gaps(own, values))})
    return found


def _one_class(row: dict[str, Any]) -> str:
    return f"{row['one_class_runs']} of {row['runs']} runs predict one class" if row.get("one_class_runs") else ""


def _gaps(result: CellResult, values: Resampled) -> list[str]:
    """Why a number or an interval is not there."""
    rarest, heading = int(values.patients[0]), result.target.heading
    lacking = int(np.isnan(values.observed[:, 0]).sum())
    if result.runs and rarest < LEAST_PATIENTS:
        return [f"no {heading}{' interval' * (lacking < len(result.runs))}: {result.target.scarcity(rarest)}"]
    return [f"{lacking} of {len(result.runs)} runs have no {heading}, and are left out of it"] if lacking else []

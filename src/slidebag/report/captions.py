"""What a table's numbers are, and what its intervals cover."""

import pandas as pd

from slidebag.graph.outputs import Cell
from slidebag.targets.base import TARGETS

BY_CENTER = (
    "Each seed's out-of-fold predictions are pooled, and n counts the slides or patients in them; on another cohort, "
    "each run is scored by itself. Intervals cover the choice of that centre's patients."
)
BY_CLASS = "Each class against the rest, as mean ± standard deviation over runs. n counts that class's own."
OF_THE_ENSEMBLE = (
    "The mean prediction of all a row's runs, as the exported model gives it. Intervals cover the choice of test "
    "patients."
)


def caption(notes: list[str], cells: list[Cell], rows: pd.DataFrame) -> str:
    """For cells with one kind of target. Their `rows` have no empty column."""
    targets = [TARGETS.chosen(cell.target) for cell in cells]
    *about, missing = targets[0].caption(targets)
    sentences = ["Mean ± standard deviation over runs.", *about, *_units(cells), *_rules(cells, rows)]
    return " ".join([*notes, *sentences, *_intervals(cells, rows, targets[0].metrics[0], targets[0].heading), missing])


def _units(cells: list[Cell]) -> list[str]:
    if not (cohorts := dict.fromkeys(cell.cohorts[0] for cell in cells if cell.unit == "patient")):
        return []
    where = "" if all(cell.unit == "patient" for cell in cells) else f" in {', '.join(cohorts)}"
    return [f"Each patient's slides are one bag{where}, and n counts those."]


def _rules(cells: list[Cell], rows: pd.DataFrame) -> list[str]:
    sentences = []
    if any(cell.policy and cell.policy.calibrate for cell in cells):
        sentences.append("Calibration is fitted on validation predictions.")
    if "threshold" in rows:
        sentences.append("Thresholds are on the detected class's probability; no test slide had a say in them.")
    if "unfamiliar" in rows:
        sentences.append("Unfamiliar: the share that lies farther from the training data than validation slides do.")
    return sentences


def _intervals(cells: list[Cell], rows: pd.DataFrame, metric: str, heading: str) -> list[str]:
    sentences = []
    if f"{metric}_low" in rows:
        sentences.append(f"The 95% interval of {heading} covers the choice of test patients, and not of seeds.")
    if f"{metric}_diff_low" in rows:
        seeds = set(rows[f"{metric}_diff_seeds"][rows[f"{metric}_diff_low"].notna()])
        covered = "patients alone, as there is one seed" if seeds == {1} else "patients and seeds"
        exception = ", but patients alone in rows with one seed" if 1 in seeds and len(seeds) > 1 else ""
        sentences.append(
            f"Δ{heading} is the paired gain over the reference; its 95% interval covers {covered}{exception}."
        )
    if sentences and any(cell.crossed for cell in cells):
        sentences.append("Where folds train on each other's test slides, intervals and tests are widened for that.")
    if sentences and not all(cell.crossed for cell in cells):
        sentences.append("With a fixed test set, no interval covers the choice of training slides.")
    return sentences

"""What a table's numbers are, and what its intervals cover."""

import pandas as pd

from slidebag.graph.outputs import TableTask

BY_CENTER = (
    "Each seed's out-of-fold predictions are pooled, and n counts the slides in them; on another cohort, each run is "
    "scored by itself. Intervals cover the choice of that centre's patients."
)


def caption(table: TableTask, cells: pd.DataFrame) -> str:
    sentences = ["Mean ± standard deviation over runs.", *_classes(cells), *_intervals(table, cells)]
    return " ".join([*table.notes, *sentences, "N/A: diverged, or a class is absent."])


def _classes(cells: pd.DataFrame) -> list[str]:
    sentences = ["Macro: the mean over classes."]
    if positives := [f"'{name}'" for name in dict.fromkeys(cells.positive_class) if name]:
        sentences.append(f"Sensitivity and specificity are for detecting {' or '.join(positives)}.")
    if not all(cells.positive_class):
        sentences.append("With over two classes, AUC, sensitivity and specificity are means over classes too.")
    return sentences


def _intervals(table: TableTask, cells: pd.DataFrame) -> list[str]:
    sentences = []
    if cells.auc_low.notna().any():
        sentences.append("The 95% interval of AUC covers the choice of test patients, and not of seeds.")
    if seeds := set(cells.auc_diff_seeds[cells.auc_diff_low.notna()]):
        covered = "patients alone, as there is one seed" if seeds == {1} else "patients and seeds"
        exception = ", but patients alone in rows with one seed" if 1 in seeds and len(seeds) > 1 else ""
        sentences.append(f"ΔAUC is the paired gain over the reference; its 95% interval covers {covered}{exception}.")
    if sentences and any(cell.crossed for cell in table.cells):
        sentences.append("Where folds train on each other's test slides, intervals are widened for that.")
    if sentences and not all(cell.crossed for cell in table.cells):
        sentences.append("With a fixed test set, no interval covers the choice of training slides.")
    return sentences

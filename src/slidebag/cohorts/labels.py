"""From the target's columns to labels: `relabel`, and cells that are missing."""

from collections import Counter

from slidebag.cohorts.sheets import SheetRow
from slidebag.config.schema import CohortConfig
from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.naming.numbers import Column
from slidebag.naming.spelling import clean, is_placeholder, value_key


def relabel(config: CohortConfig, rows: list[SheetRow], notes: list[str]) -> dict[str, str]:
    """Apply `relabel`, and say why each slide that it removes is gone.

    A key that matches nothing may be a slip for a label that is left unmapped. If none is, the sheet is just a part of
    the data set that the keys describe.
    """
    labels = {value_key(row.cells["label"]): row.cells["label"] for row in rows}
    spare = [old for old in config.relabel if value_key(clean(old)) not in labels]
    if spare and labels.keys() <= {value_key(clean(old)) for old in config.relabel}:
        notes.append(f"No slide has the labels {listing(spare)}, which `relabel` also maps.")
    else:
        raise_all(
            f"relabel: no row of {config.clinical or config.samples} matches: "
            f"{unknown('label', old, labels.values())} Correct it, or remove it."
            for old in spare
        )
    new: dict[str, str | None] = {}
    for old, label in config.relabel.items():
        if new.setdefault(value_key(clean(old)), label) != label:
            raise SlidebagError(f"relabel: '{old}' is mapped twice, in two spellings. Keep one.")
    removed = {}
    for row in rows:
        label = new.get(value_key(row.cells["label"]), row.cells["label"])
        if label is None:
            removed[row.cells["slide_id"]] = f"`relabel` leaves out the label '{row.cells['label']}'"
        else:
            row.cells["label"] = label
    return removed


def unlabelled(config: CohortConfig, rows: list[SheetRow]) -> list[tuple[SheetRow, str]]:
    """The rows with a cell of the target that is empty, or a placeholder which the config does not name as a class."""
    meant = {value_key(name) for name in [*(config.classes or []), *config.relabel.values()] if name}
    texts = {row.cells[column] for row in rows for column in config.target.columns}
    missing = {text for text in texts if is_placeholder(text) and value_key(text) not in meant}
    gaps = ((row, [column for column in config.target.columns if row.cells[column] in missing]) for row in rows)
    return [(row, columns[0]) for row, columns in gaps if columns]


def gap_name(config: CohortConfig, column: str) -> str:
    return config.target.columns[column] or "label"


def missing_labels_message(config: CohortConfig, gaps: list[tuple[SheetRow, str]]) -> str:
    counts, ids = Counter(row.cells[column] for row, column in gaps), [row.cells["slide_id"] for row, _ in gaps]
    empty = f"empty or not in {config.clinical}" if config.clinical else "empty"
    kinds = listing(f"{count} {repr(text) if text else empty}" for text, count in counts.most_common())
    what = " or ".join(dict.fromkeys(gap_name(config, column) for _, column in gaps))
    others = f", nor have {listing(ids[1:], 10)}" if len(ids) > 1 else ""
    as_class = " If such a value is a class, list it under `classes`." * (any(counts) and config.target.has_classes)
    return (
        f"{gaps[0][0].where}: slide '{ids[0]}' has no {what}{others} ({kinds}). Fill in the labels, or "
        f"leave those slides out with `missing: exclude` in the cohort.{as_class}"
    )


def read_labels(config: CohortConfig, rows: list[SheetRow]) -> None:
    """Let the target put each row's label in place of its cell."""
    columns = {
        column: Column(
            gap_name(config, column),
            [row.cells[column] for row in rows],
            [row.joined.get(column, row.where) for row in rows],
        )
        for column in config.target.columns
    }
    for row, label in zip(rows, config.target.labels(columns) if rows else [], strict=True):
        row.cells["label"] = label

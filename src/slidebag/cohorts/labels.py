"""From the label column to classes: `relabel`, spellings, and labels that are missing."""

from collections import Counter

from slidebag.cohorts.sheets import SheetRow
from slidebag.config.schema import CohortConfig
from slidebag.errors import SlidebagError, listing, raise_all, unknown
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


def unlabelled(config: CohortConfig, rows: list[SheetRow]) -> list[SheetRow]:
    """The rows whose label is empty, or a placeholder that the config does not name as a class."""
    meant = {value_key(name) for name in [*(config.classes or []), *config.relabel.values()] if name}
    missing = {text for text in {row.cells["label"] for row in rows} if is_placeholder(text)}
    return [row for row in rows if row.cells["label"] in missing and value_key(row.cells["label"]) not in meant]


def missing_labels_message(config: CohortConfig, rows: list[SheetRow]) -> str:
    counts = Counter(row.cells["label"] for row in rows)
    empty = f"empty or not in {config.clinical}" if config.clinical else "empty"
    kinds = listing(f"{count} {repr(text) if text else empty}" for text, count in counts.most_common())
    others = f", nor have {listing((row.cells['slide_id'] for row in rows[1:]), 10)}" if len(rows) > 1 else ""
    as_class = " If such a value is a class, list it under `classes`." if any(counts) else ""
    return (
        f"{rows[0].where}: slide '{rows[0].cells['slide_id']}' has no label{others} ({kinds}). Fill in the labels, or "
        f"leave those slides out with `missing: exclude` in the cohort.{as_class}"
    )

"""Whose slides those on a command line are."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from slidebag.cohorts.patients import assign_patients, identifiers
from slidebag.cohorts.samples import slide_id
from slidebag.cohorts.sheets import Sheet, SheetRow, read_sheet
from slidebag.errors import SlidebagError, listing
from slidebag.naming.slide_files import stem
from slidebag.naming.spelling import id_key


def patients_of(slides: Collection[str], path: Path | None) -> dict[str, str]:
    """By slide, as a cohort would have them: from the sheet or a TCGA barcode, or else the slide's own name.

    The sheet's other slides of those patients are there too.
    """
    if path:
        sheet = read_sheet(path, [("slide_id", "path"), ("patient_id",)])
    else:
        sheet = Sheet(Path(), {}, [SheetRow("", {"slide_id": name}, {}) for name in slides])
    given = {id_key(name): name for name in slides} | {name: name for name in slides}
    for row in sheet.rows if path else []:
        names = slide_id(row), stem(row.cells.get("path", "").replace("\\", "/").rpartition("/")[2])
        known = (given[key] for key in (*names, *map(id_key, names)) if key in given)
        row.cells["slide_id"] = next(known, names[0])
    assign_patients(sheet, identifiers(sheet), None, [])
    found = defaultdict(set)
    for row in sheet.rows:
        if row.cells["patient_id"]:
            found[row.cells["slide_id"]].add(row.cells["patient_id"])
    if unclear := [name for name in slides if len(found.get(name, ())) != 1]:
        raise SlidebagError(f"{path} gives no patient, or several, for {listing(unclear)}. Give each slide one row.")
    wanted = {patient for name in slides for patient in found[name]}
    return {name: patient for name, own in found.items() for patient in own & wanted}

"""Whose slide each row is, and joining a clinical sheet to the rows by that."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import product

from slidebag.cohorts.sheets import CASE_HEADERS, Sheet, SheetRow
from slidebag.errors import SlidebagError, listing
from slidebag.naming.spelling import commonest_spellings, folded, is_placeholder, patient_key, simplified, value_key

TCGA_PATIENT = re.compile(r"TCGA[-_.](\w\w)[-_.]([A-Z\d]{4})(?![A-Z\d])", re.IGNORECASE)
ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
BARCODE = "TCGA barcode"
JOINED = ("center", "split")  # beside the columns of the target


@dataclass(frozen=True)
class Identifier:
    """A column that may tell patients apart, with a cell for each row. An empty cell means that it does not say."""

    name: str
    cells: list[str]

    @property
    def is_case(self) -> bool:
        return bool(re.fullmatch(CASE_HEADERS, simplified(self.name)))

    def straddler(self, other: Identifier) -> str | None:
        """One of this column's values whose rows `other` gives to different patients, if there is one."""
        first: dict[str, str] = {}
        for own, theirs in zip(self.cells, other.cells, strict=True):
            if own and theirs and first.setdefault(patient_key(own), patient_key(theirs)) != patient_key(theirs):
                return own
        return None


def identifiers(sheet: Sheet) -> list[Identifier]:
    found = [
        Identifier(name, ["" if is_placeholder(row.by_header[name]) else row.by_header[name] for row in sheet.rows])
        for name in sheet.headers.get("patient_id", [])
    ]
    barcodes = []
    for number, row in enumerate(sheet.rows):
        texts = [row.cells.get("slide_id", ""), *(each.cells[number] for each in found)]
        barcode = next(filter(None, map(TCGA_PATIENT.match, texts)), None)
        barcodes.append(f"TCGA-{barcode[1]}-{barcode[2]}".upper() if barcode else "")
    return [*found, Identifier(BARCODE, barcodes)] if any(barcodes) else found


def join_clinical(sheet: Sheet, clinical: Sheet, of_target: Collection[str]) -> list[Identifier]:
    """Give each row its patient's clinical cells. Returns the clinical sheet's identifiers, row for row."""
    own, theirs = identifiers(sheet), identifiers(clinical)
    if not own:
        raise SlidebagError(
            f"{sheet.path} has no patient column by which to join {clinical.path}. Add one named patient_id, or name "
            "yours under the cohort's `columns`."
        )

    def fit(pair: tuple[Identifier, Identifier]) -> tuple:
        """Like with like first, as a case's number can equal a patient's by chance. Then the finest and the most."""
        left, right = pair
        known = {patient_key(cell) for cell in right.cells if cell}
        matched = [key for cell in left.cells if (key := patient_key(cell)) in known]
        alike = simplified(left.name) == simplified(right.name), left.is_case == right.is_case
        return bool(matched), alike, len(set(matched)), len(matched)

    left, right = max(product(own, theirs), key=fit)
    if sheet.rows and not fit((left, right))[0]:
        raise SlidebagError(
            f"No patient of {sheet.path} ({_examples(own)}) is in {clinical.path} ({_examples(theirs)}). Write them "
            "alike in both, or name the right column as `patient_id` under the cohort's `columns`."
        )
    by_patient = defaultdict(list)
    for number, cell in enumerate(right.cells):
        if cell:
            by_patient[patient_key(cell)].append(number)
    columns = [column for column in (*of_target, *JOINED) if column in clinical.headers]
    matches = [by_patient.get(patient_key(cell), []) for cell in left.cells]
    for row, cell, numbers in zip(sheet.rows, left.cells, matches, strict=True):
        _copy_cells(row, cell, [clinical.rows[number] for number in numbers], columns)
    return [
        Identifier(each.name, [each.cells[numbers[0]] if numbers else "" for numbers in matches]) for each in theirs
    ]


def _copy_cells(row: SheetRow, patient: str, sources: list[SheetRow], columns: list[str]) -> None:
    for column in columns:
        if len({value_key(source.cells[column]) for source in sources}) > 1:
            raise SlidebagError(f"{sources[-1].where}: patient '{patient}' has two different rows. Keep one.")
        text = sources[0].cells[column] if sources else ""
        row.cells[column] = text if text or column not in JOINED else row.cells.get(column, "")
        if sources:
            row.joined[column] = sources[0].where


def _examples(columns: list[Identifier]) -> str:
    return "; ".join(f"{each.name}, such as '{next(filter(None, each.cells), '')}'" for each in columns)


def assign_patients(sheet: Sheet, columns: list[Identifier], named: str | None, notes: list[str]) -> None:
    """Set each row's `patient_id`. It is left empty where the patient column is, and no barcode says more."""
    if all(each.name == BARCODE for each in columns):
        for number, row in enumerate(sheet.rows):
            row.cells["patient_id"] = (columns[0].cells[number] if columns else "") or row.cells["slide_id"]
        return
    if chosen := [each for each in columns if named and simplified(each.name) == simplified(named)]:
        patients = chosen[0].cells
    else:
        patients = _coarsest(sheet, columns, notes)
    if rounded := next(filter(ROUNDED_BY_A_SPREADSHEET.fullmatch, patients), None):
        raise SlidebagError(
            f"{sheet.path}: a spreadsheet has rounded the patient '{rounded}'. Export that column again as text."
        )
    spelling = commonest_spellings(patients, patient_key)
    if merged := {usual for text, usual in spelling.items() if folded(text) != folded(usual)}:
        notes.append(f"{sheet.path.name} spells {len(merged)} patients in a second way; each counts as one patient.")
    for row, patient in zip(sheet.rows, patients, strict=True):
        row.cells["patient_id"] = spelling[patient]


def _coarsest(sheet: Sheet, columns: list[Identifier], notes: list[str]) -> list[str]:
    """A barcode is sure to mean a person, and a patient's number likelier to than a case's."""
    usable = [each for each in columns if (all if each.name == BARCODE else any)(each.cells)] or columns[:1]
    surest = min(usable, key=lambda each: (each.name != BARCODE, each.is_case))
    for other in columns:
        if value := other.straddler(surest):
            raise SlidebagError(
                f"{sheet.path}: '{surest.name}' and '{other.name}' group the slides differently ({other.name} "
                f"'{value}' has more than one {surest.name}). Correct that, or say which means the patient with "
                "`columns: {patient_id: ...}`."
            )
    if finer := [each.name for each in usable if surest.straddler(each)]:
        notes.append(f"Patients of {sheet.path.name} are told apart by {surest.name}, not by {listing(finer)}.")
    # Of columns that agree, the first names the patients, so that adding another moves nobody.
    same = (each for each in usable if all(each.cells) and all(surest.cells) and not surest.straddler(each))
    return next(same, surest).cells

"""Finding the header and the columns of a sample sheet or split file, as people save them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slidebag.cohorts.sheet_files import Grid, grids
from slidebag.errors import SlidebagError, listing
from slidebag.naming.spelling import simplified

HEADER_WITHIN = 20  # rows of title that may stand above the header

_ID = "(id|ids|no|nr|num|number|nummer|code|identifier|key|barcode|uid|uuid|ref|pseudonym)"
_WHOSE = "(anon|anonymi[sz]ed|anonymous|deid|deidentified|pseudo|study|hospital|local|unique|bcr|dmp|cases?)?"
CASE_HEADERS = f"(case|accession){_ID}?"  # in a hospital a case is one specimen, and in CLAM's tables one patient
# The headers that mean each column, compared without case or punctuation. The first one present wins.
HEADERS = {
    "slide_id": ["slideid", "slide", "slidename"],
    "path": ["path", "filename", "filepath", "slidepath", "file", "wsi"],
    "label": ["label"],
    "patient_id": [
        *("patientid", "patient", "caseid", "case", "subjectid", "subject", "pid", "mrn"),
        *(f"patient{word}" for word in ("no", "nr", "number", "name", "code")),
        f"{_WHOSE}(patient|patienten|subject|participant|donor){_ID}?(anon[a-z]*|deid|hash|hashed)?",
        f"{_WHOSE}((pat|pt|subj|submitter|person|individual|animal){_ID}|pseudonym)",
        f"{_WHOSE}(patient|pat|pt)?(mrn|medicalrecord|medrec){_ID}?",
        "(nhs|chi|hospital|mr)(no|nr|number)|usubjid",
        CASE_HEADERS,
    ],
    "split": ["split"],
    "center": ["center", "centre"],
    "mpp": ["mpp"],
    "annotation": ["annotation", "annotations"],
    "tissue": ["tissueoutline"],
    "train": ["train"],
    "val": ["val", "valid", "validation"],
    "test": ["test"],
}


@dataclass(frozen=True)
class SheetRow:
    where: str
    cells: dict[str, str]  # by the names in HEADERS
    by_header: dict[str, str]  # every cell, under the sheet's own header
    joined: dict[str, str] = field(default_factory=dict)  # where each cell lies that comes from a second sheet


@dataclass(frozen=True)
class Sheet:
    path: Path
    headers: dict[str, list[str]]  # for each column that it has, all the headers that could mean it
    rows: list[SheetRow]


def read_sheet(path: Path, required: list[Collection[str]], names: Mapping[str, str] | None = None) -> Sheet:
    """The rows under the header that has a column from each group in `required`.

    `names` gives the user's own header for a column, in place of the usual ones.
    """
    names = names or {}
    readings: list[tuple[Grid, int, dict[str, list[str]]]] = []
    for grid in grids(path):
        found = [_columns(row, names) for row in grid.rows[:HEADER_WITHIN]] or [{}]
        top = max(range(len(found)), key=lambda number: (-len(_missing(required, found[number])), len(found[number])))
        readings.append((grid, top, found[top]))
        if grid.worksheet is None and not _missing(required, found[top]):
            break
    readings.sort(key=lambda each: (len(_missing(required, each[2])), -len(each[2]), -len(_header(*each[:2]))))
    grid, top, headers = readings[0] if readings else (Grid(), 0, {})
    if grid.fault:
        raise SlidebagError(f"{path}: {grid.fault}")
    if missing := _missing(required, headers):
        wanted = " and ".join(" or ".join(f"'{names.get(column, column)}'" for column in group) for group in missing)
        place = f"the header of its visible worksheet '{grid.worksheet}'" if grid.worksheet else "its header"
        raise SlidebagError(
            f"{path}: no column named {wanted}; {place} has: {listing(_header(grid, top)) or 'nothing'}. "
            "Rename the column, or name it under the cohort's `columns` or `target`."
        )
    _refuse_second_worksheet(path, required, readings)
    if twice := [name for each in headers.values() for name in each if len(_called(name, grid.rows[top], names)) > 1]:
        raise SlidebagError(f"{path}: the column '{twice[0]}' appears twice. Rename or remove one.")
    return Sheet(path, headers, list(_rows(path, grid.rows, top, headers)))


def _columns(row: list[str], names: Mapping[str, str]) -> dict[str, list[str]]:
    """With two sheets, the user's header for patients may be only one's, so the usual ones serve the other."""
    cells = [(cell, simplified(cell)) for cell in row if cell]
    found = {}
    for column in [*HEADERS, *(column for column in names if column not in HEADERS)]:
        matches = _called(names[column], row, names) if column in names else []
        if not matches and (column not in names or column == "patient_id"):
            matches = [cell for pattern in HEADERS[column] for cell, simple in cells if re.fullmatch(pattern, simple)]
        if matches:
            found[column] = list(dict.fromkeys(matches))
    return found


def _called(name: str, row: list[str], names: Mapping[str, str]) -> list[str]:
    """A header that the user names exactly, such as `CD8+`, is not confused with its like, `CD8-`."""
    exact = [cell for cell in row if cell == name] if name in names.values() else []
    return exact or [cell for cell in row if cell and simplified(cell) == simplified(name)]


def _missing(required: list[Collection[str]], headers: Collection[str]) -> list[Collection[str]]:
    return [group for group in required if not any(column in headers for column in group)]


def _header(grid: Grid, top: int) -> list[str]:
    return [cell for row in grid.rows[top : top + 1] for cell in row if cell]


def _refuse_second_worksheet(path: Path, required: list[Collection[str]], readings: list) -> None:
    """Any that lists slides counts, even if it lacks their labels."""
    telling = [group for group in required if "path" in group] or required
    titles = [
        f"'{grid.worksheet}'"
        for grid, top, headers in readings
        if grid.worksheet and not _missing(telling, headers) and any(map(any, grid.rows[top + 1 :]))
    ]
    if len(titles) > 1:
        raise SlidebagError(
            f"{path}: the worksheets {listing(titles)} each hold such a table. Join them into one, or hide or delete "
            "those that you do not mean."
        )


def _rows(path: Path, grid: list[list[str]], top: int, headers: dict[str, list[str]]) -> Iterator[SheetRow]:
    header = grid[top]
    for number, row in enumerate(grid[top + 1 :], top + 2):
        where = f"{path}, row {number}"
        if any(row[len(header) :]):
            raise SlidebagError(f"{where} has more cells than the header. Put quotes around text with a separator.")
        if any(row) and row != header:
            by_header = dict(zip(header, row + [""] * len(header), strict=False))
            yield SheetRow(where, {column: by_header[names[0]] for column, names in headers.items()}, by_header)

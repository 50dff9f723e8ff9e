"""Reading sample sheets and split files as people save them. Every cell is text."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

from slidebag.errors import SlidebagError, listing

HEADER_WITHIN = 20  # rows of title that may stand above the header

# The headers that mean each column, compared without case or punctuation. The first one present wins.
HEADERS = {
    "slide_id": ["slideid", "slide", "slidename"],
    "path": ["path", "filename", "filepath", "slidepath", "file", "wsi"],
    "label": ["label"],
    "patient_id": ["patientid", "patient", "caseid", "case", "subjectid", "subject", "pid", "mrn"]
    + [f"patient{word}" for word in ("no", "nr", "number", "name", "code")],
    "split": ["split"],
    "center": ["center", "centre"],
    "mpp": ["mpp"],
    "annotation": ["annotation", "annotations"],
    "tissue": ["tissueoutline"],
    "train": ["train"],
    "val": ["val", "validation"],
    "test": ["test"],
}


@dataclass(frozen=True)
class SheetRow:
    where: str
    cells: dict[str, str]


def read_sheet(path: Path, required: list[Collection[str]], names: Mapping[str, str] | None = None) -> list[SheetRow]:
    """The rows under the first header that has a column from each group in `required`.

    `names` gives the user's own header for a column, in place of the usual ones.
    """
    headers = HEADERS | {column: [_simplified(name)] for column, name in (names or {}).items()}
    nearest: tuple[int, int, list[str], list[Collection[str]]] = (0, 0, [], required)
    for grid in _grids(path):
        for number, header in enumerate(grid[:HEADER_WITHIN]):
            simple = [_simplified(cell) for cell in header]
            found = {column: [name for name in known if name in simple] for column, known in headers.items()}
            places = {column: simple.index(present[0]) for column, present in found.items() if present}
            missing = [group for group in required if not any(column in places for column in group)]
            if not missing:
                if twice := [header[place] for place in places.values() if simple.count(simple[place]) > 1]:
                    raise SlidebagError(f"{path}: the column '{twice[0]}' appears twice. Rename or remove one.")
                return list(_rows(path, grid, number, places))
            nearest = max(nearest, (len(places), len(header), header, missing), key=lambda guess: guess[:2])
    wanted = " and ".join(" or ".join(f"'{(names or {}).get(c, c)}'" for c in group) for group in nearest[3])
    raise SlidebagError(
        f"{path}: no column named {wanted}; its header has: {listing(nearest[2]) or 'nothing'}. "
        "Rename the column, or name it under the cohort's `columns`."
    )


def _rows(path: Path, grid: list[list[str]], top: int, places: dict[str, int]) -> Iterator[SheetRow]:
    header = grid[top]
    for number, row in enumerate(grid[top + 1 :], top + 2):
        where = f"{path}, row {number}"
        if any(row[len(header) :]):
            raise SlidebagError(f"{where} has more cells than the header. Put quotes around text with a separator.")
        if any(row) and row != header:
            yield SheetRow(where, {column: row[place] if place < len(row) else "" for column, place in places.items()})


def _grids(path: Path) -> Iterator[list[list[str]]]:
    """Each way to read the file as cells: a workbook's sheets, or the text under each separator."""
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            from openpyxl import load_workbook

            for sheet in load_workbook(path, data_only=True).worksheets:
                yield [[clean(cell) for cell in row] for row in sheet.values]
        else:
            text = path.read_text(encoding="utf-8-sig")
            for separator in ",;\t|":
                rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
                yield [[clean(cell) for cell in row] for row in rows]
    except OSError as error:
        raise SlidebagError(f"{path} cannot be opened: {error.strerror}. Correct its path in the config.") from error
    except (UnicodeDecodeError, BadZipFile, csv.Error) as error:
        raise SlidebagError(f"{path} is neither UTF-8 text nor a workbook. Save it as 'CSV UTF-8' or xlsx.") from error


def clean(cell: object) -> str:
    return "" if cell is None else unicodedata.normalize("NFC", str(cell)).strip()


def folded(text: str) -> str:
    """What two spellings of one label, patient or centre have in common."""
    return " ".join(text.casefold().split())


def _simplified(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())

"""A sheet's column of numbers, in whichever country's notation it was saved."""

import re
import unicodedata
from dataclasses import dataclass
from math import isfinite

from slidebag.errors import SlidebagError

GROUPS = r"[1-9]\d{{0,2}}(?:{0}\d{{3}})+"
# By decimal mark. The other mark, a space or an apostrophe may set off the thousands.
NOTATIONS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|{GROUPS.format(others)})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII
    )
    for mark, others in ((".", "[, '’]"), (",", "[. '’]"))
}


@dataclass(frozen=True)
class Column:
    header: str
    cells: list[str]
    places: list[str]  # each cell's file and row

    def refuse(self, rows: list[int], cause: str, remedy: str) -> None:
        if rows:
            others = f", as are {len(rows) - 1} more" if len(rows) > 1 else ""
            raise SlidebagError(
                f"{self.places[rows[0]]}: the {self.header} '{self.cells[rows[0]]}' is {cause}{others}. {remedy}"
            )


def numbers_in(column: Column) -> list[float]:
    """The column as a whole says whether `1,234` is over a thousand. Where it does not, that is an error."""
    texts = [unicodedata.normalize("NFKC", cell).replace("−", "-") for cell in column.cells]
    scale = 100 if all(text.endswith("%") for text in texts) else 1  # as the workbook that it was saved from has them
    texts = [text[:-1].rstrip() for text in texts] if scale > 1 else texts
    points, commas = ([_number(text, mark) for text in texts] for mark in NOTATIONS)
    rows = range(len(texts))
    column.refuse(
        [row for row in rows if points[row] is None and commas[row] is None],
        "not a number",
        "Write a plain number, or leave the cell empty and set `missing: exclude`.",
    )
    readings = [[value / scale for value in each if value is not None] for each in (points, commas) if None not in each]
    if not readings:
        fewer = min(([row for row in rows if each[row] is None] for each in (points, commas)), key=len)
        column.refuse(fewer, "written with another decimal mark than the rest", "Use one throughout.")
    if len(readings) == 2 and (open_to_both := [row for row in rows if points[row] != commas[row]]):
        # A point is a decimal point, unless the column's whole numbers dwarf it, as in 87, 214 and 2.298 days.
        whole = max((abs(readings[0][row]) for row in rows if points[row] == commas[row]), default=0)
        if any("," in text for text in texts) or whole > 2 * max(abs(readings[0][row]) for row in open_to_both):
            column.refuse(
                open_to_both,
                "open to two readings, with decimals or with thousands",
                "Save the sheet as xlsx, or write the column without separators of thousands and with decimal points.",
            )
    return readings[0]


def is_number(text: str) -> bool:
    return any(_number(text, mark) is not None for mark in NOTATIONS)


def _number(text: str, mark: str) -> float | None:
    if not NOTATIONS[mark].fullmatch(text):
        return None
    value = float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))
    return value if isfinite(value) else None

"""A text file or a workbook as grids of cells. Every cell is text."""

import csv
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from slidebag.errors import SlidebagError
from slidebag.naming.spelling import clean


@dataclass
class Grid:
    rows: list[list[str]] = field(default_factory=list)
    worksheet: str | None = None
    fault: str | None = None  # which matters only if this grid turns out to be the right reading


def grids(path: Path) -> Iterator[Grid]:
    """Each way to read the file: a workbook's visible worksheets, or the text under each separator."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SlidebagError(f"{path} cannot be opened: {error.strerror}. Correct its path in the config.") from error
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _worksheets(path, data)
    try:
        lines = list(io.StringIO(data.decode("utf-8-sig"), newline=None))
    except UnicodeDecodeError as error:
        raise SlidebagError(f"{path} is neither UTF-8 text nor a workbook. Save it as 'CSV UTF-8' or xlsx.") from error
    return (_separated(lines, separator) for separator in ",;\t|")


def _worksheets(path: Path, data: bytes) -> Iterator[Grid]:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            book = load_workbook(io.BytesIO(data), data_only=True)
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise SlidebagError(f"{path} is not a readable workbook. Save it again as xlsx or 'CSV UTF-8'.") from error
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            rows = [[clean(cell) for cell in row] for row in sheet.values]
            for merged in sheet.merged_cells.ranges:  # a cell that is merged downwards holds for all its rows
                for row in rows[merged.min_row : merged.max_row]:
                    row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
            yield Grid(rows, sheet.title)


def _separated(lines: list[str], separator: str) -> Grid:
    """A quote that is never closed takes the following rows into one cell, and the csv module does not mind."""
    reader, grid, start = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True), Grid(), 0
    width = 0
    try:
        for row in reader:
            taken = lines[start : reader.line_num]
            runs_to_the_end = bool(taken) and reader.line_num > len(lines)
            if runs_to_the_end or (len(taken) > 1 and _are_rows(taken, separator, width)):
                break
            grid.rows.append([clean(cell) for cell in row])
            start, width = reader.line_num, max(width, len(row))
        else:
            return grid
    except csv.Error:  # the cell has outgrown the module's limit
        pass
    grid.fault = f'line {start + 1} opens a quote (") that takes in what follows it. Close the quote, or remove it.'
    return grid


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether lines that were read as one row are several, and not a row with a line break in a cell."""
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return sum(line.count(separator) + 1 >= width > 1 for line in lines) > 1

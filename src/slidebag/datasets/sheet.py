"""A data set's sample sheet. It is written afresh until somebody edits it; from then on it only gains new slides."""

import csv
import io
import re
from pathlib import Path

from slidebag.errors import listing
from slidebag.files import csv_text, read_json, write_bytes, write_json, write_text

COLUMNS = ["slide_id", "path", "label", "patient_id", "center", "split", "annotation"]
Row = dict[str, str]


class Sheet:
    def __init__(self, folder: Path, present: list[Row]) -> None:
        """`present` is what lay in the folder before any download: a sheet without a record was written from that."""
        self.path, self._record = folder / "samples.csv", folder / ".slidebag-sheet.json"
        try:
            record = read_json(self._record)
            self._written, self._offered = record["written"], set(record["offered"])
        except FileNotFoundError, ValueError, KeyError, TypeError:
            self._written, self._offered = _text(present, COLUMNS), {row["slide_id"] for row in present}
            if self.path.exists():
                self._remember()

    def update(self, rows: list[Row], with_mpp: bool) -> str:
        """Bring it up to date, and say what was done."""
        if self.path.exists() and self._read() != self._written:
            self._written, report = None, self._extend(rows)
        else:
            self._written, self._offered = (
                _text(rows, [*COLUMNS, "mpp"] if with_mpp else COLUMNS),
                {row["slide_id"] for row in rows},
            )
            write_text(self.path, self._written)
            report = f"Wrote {self.path}."
        self._remember()
        return report

    def given_mpp(self) -> dict[str, str]:
        """The `mpp` cell of each slide that has a row."""
        columns, _, rows = _parse(self._read())
        cells = [dict(zip(columns, row, strict=False)) for row in rows]
        return {row.get("slide_id") or Path(row.get("path", "")).stem: row.get("mpp", "").strip() for row in cells}

    def _extend(self, rows: list[Row]) -> str:
        """No byte of the user's changes. A row that was offered once and is gone was deleted, and stays so."""
        text = self._read()
        folded = text.casefold().replace("\0", "")  # which also finds a name in UTF-16
        absent = [row for row in rows if row["slide_id"].casefold() not in folded]
        deleted = [row["slide_id"] for row in absent if row["slide_id"] in self._offered]
        new = [row for row in absent if row["slide_id"] not in self._offered]
        columns, separator, _ = _parse(text)
        report = f"Kept {self.path} with your changes."
        if new and not {"path", "label"} <= set(columns):
            beside = self.path.with_suffix(".new.csv")
            write_text(beside, _text(new, COLUMNS))
            report += f" Its columns are not the ones written, so add the {len(new)} new rows in {beside} yourself."
            rows = [row for row in rows if row not in new]
        elif new:
            ending = match[0] if (match := re.search(r"\r\n?|\n", text)) else "\n"
            added = io.StringIO()
            writer = csv.writer(added, delimiter=separator, lineterminator=ending)
            writer.writerows([row.get(column, "") for column in columns] for row in new)
            whole = text + ending * (not text.endswith(("\r", "\n"))) + added.getvalue()
            write_bytes(self.path, whole.encode(errors="surrogateescape"))
            report += f" Added {len(new)} new slides at its end."
        if deleted:
            report += f" These have no row, and were not put back: {listing(deleted, 5)}. Delete it to start afresh."
        self._offered |= {row["slide_id"] for row in rows}
        return report

    def _read(self) -> str:
        return self.path.read_bytes().decode(errors="surrogateescape")

    def _remember(self) -> None:
        write_json(self._record, {"written": self._written, "offered": sorted(self._offered)})


def _text(rows: list[Row], columns: list[str]) -> str:
    return csv_text([columns, *([row.get(column, "") for column in columns] for row in rows)])


def _parse(text: str) -> tuple[list[str], str, list[list[str]]]:
    """The columns, the separator and the rows, however a spreadsheet saved them."""
    text = text.removeprefix("\ufeff")
    separator = max(",;\t|", key=re.split(r"[\r\n]", text, maxsplit=1)[0].count)
    try:
        header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    except csv.Error, ValueError:
        return [], separator, []
    return [re.sub(r"\W+", "_", cell.strip().casefold()) for cell in header], separator, rows

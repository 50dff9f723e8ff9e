"""predictions.csv, which several calls add to and in which users keep columns of their own."""

import csv
import io
from pathlib import Path
from typing import Any

from filelock import FileLock

from slidebag.errors import SlidebagError
from slidebag.files import spreadsheet_text, write_text
from slidebag.naming.spelling import id_key


class PredictionTable:
    """Batches of slides can share a folder, but models cannot: their pictures would replace each other's."""

    def __init__(self, path: Path, model: str, columns: list[str], key: str) -> None:
        """`key` is the column that names a row."""
        self.path, self.model, self.columns, self.key = path, model, columns, key
        self._read()

    def earlier(self, name: str) -> dict[str, str]:
        """The cells of this bag's row, if it has one."""
        header, rows = self._read()
        number = self._find(header, rows, name, None)
        return {} if number is None else dict(zip(header, rows[number], strict=False))

    def put(self, name: str, cells: dict[str, Any]) -> None:
        """Read again just before writing, for the sake of other processes. Other cells stay as they are."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(".predictions.lock")):
            header, rows = self._read()
            header += [column for column in self.columns if column not in header]
            number = self._find(header, rows, name, cells.get("fingerprint"))
            rows = [row + [""] * (len(header) - len(row)) for row in [*rows, *([[]] if number is None else [])]]
            row = rows[-1 if number is None else number]
            cells = cells | {self.key: name, "model": self.model}
            kept = [] if cells.get("patient_id") else ["patient_id"]  # the user may have filled it in
            for column in self.columns:
                if not row[header.index(column)] or column not in kept:
                    row[header.index(column)] = spreadsheet_text(cells.get(column, ""))
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *rows])
            write_text(self.path, text.getvalue())

    def _read(self) -> tuple[list[str], list[list[str]]]:
        if not self.path.exists():
            return [], []
        try:
            header, *rows = list(csv.reader(io.StringIO(self.path.read_text("utf-8-sig")), strict=True)) or [[]]
            models = {dict(zip(header, row, strict=False)).get("model") for row in rows}
            if (header and not {"slide_id", "model"} <= set(header)) or any(any(row[len(header) :]) for row in rows):
                raise csv.Error
        except (UnicodeDecodeError, csv.Error) as error:
            raise SlidebagError(
                f"{self.path} is no longer as slidebag wrote it. Save it as comma-separated UTF-8 with its columns "
                "slide_id and model, or use another --out."
            ) from error
        if models - {self.model, "", None}:
            raise SlidebagError(f"{self.path} holds another model's predictions. Use another --out, or move that file.")
        return header, rows

    def _find(self, header: list[str], rows: list[list[str]], name: str, fingerprint: str | None) -> int | None:
        """By name; or, for the same file, by what a spreadsheet has left of the name."""
        cells = [dict(zip(header, row, strict=False)) for row in rows]
        for number, row in enumerate(cells):
            if row.get(self.key, "").casefold() == spreadsheet_text(name).casefold():
                return number
        same_file = (
            number for number, row in enumerate(cells) if fingerprint and row.get("fingerprint") == fingerprint
        )
        return next((number for number in same_file if id_key(cells[number].get(self.key, "")) == id_key(name)), None)

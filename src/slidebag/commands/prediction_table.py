"""predictions.csv, which several calls add to and in which users keep columns of their own."""

import csv
import io
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from filelock import FileLock

from slidebag.errors import SlidebagError
from slidebag.files import spreadsheet_text, write_text
from slidebag.naming.spelling import id_key

PAUSE = 20  # times as long as a save took, before the next; or many quick bags would each rewrite a long file
Row = list[str]


class PredictionTable:
    """Batches of slides can share a folder, but models cannot: their pictures would replace each other's."""

    def __init__(self, path: Path, model: str, columns: list[str], key: str) -> None:
        """`key` is the column that names a row."""
        self.path, self.model, self.columns, self.key = path, model, columns, key
        self._unsaved: dict[str, dict[str, Any]] = {}
        self._next_save = 0.0
        self._header, rows = self._read()
        self._by_name = self._indexed(rows, self._name_of)

    def earlier(self, name: str) -> dict[str, str]:
        """The cells of this bag's row, if it had one at the last save."""
        return dict(zip(self._header, self._by_name.get(self._name_of({self.key: name}), []), strict=False))

    def put(self, name: str, cells: dict[str, Any]) -> None:
        self._unsaved[name] = cells | {self.key: name, "model": self.model}
        if (began := time.monotonic()) >= self._next_save:
            self.save()
            self._next_save = began + PAUSE * (time.monotonic() - began)

    def save(self) -> None:
        """Read again just before writing, for the sake of other processes. Other cells stay as they are."""
        if not self._unsaved:
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(".predictions.lock")):
            header, rows = self._read()
            self._header = header = header + [column for column in self.columns if column not in header]
            rows = [row + [""] * (len(header) - len(row)) for row in rows]
            self._by_name, by_file = self._indexed(rows, self._name_of), self._indexed(rows, self._file_of)
            for cells in self._unsaved.values():
                row = self._by_name.get(self._name_of(cells))
                if not (row := row or (cells.get("fingerprint") and by_file.get(self._file_of(cells)))):
                    rows.append(row := [""] * len(header))
                kept = [] if cells.get("patient_id") else ["patient_id"]  # the user may have filled it in
                for column in self.columns:
                    if not row[header.index(column)] or column not in kept:
                        row[header.index(column)] = spreadsheet_text(cells.get(column, ""))
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *rows])
            write_text(self.path, text.getvalue())
        self._unsaved.clear()

    def _indexed(self, rows: list[Row], mark: Callable[[dict[str, Any]], Hashable]) -> dict[Hashable, Row]:
        """The first row with each mark."""
        return {mark(dict(zip(self._header, row, strict=False))): row for row in reversed(rows)}

    def _name_of(self, cells: dict[str, Any]) -> str:
        return spreadsheet_text(cells.get(self.key, "")).casefold()

    def _file_of(self, cells: dict[str, Any]) -> tuple[str | None, str]:
        """For a row whose name a spreadsheet has changed, as from 007 to 7."""
        return cells.get("fingerprint"), id_key(cells.get(self.key, ""))

    def _read(self) -> tuple[Row, list[Row]]:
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

"""Writing files whole or not at all, and the container for weights, dictionaries and predictions."""

import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from safetensors import SafetensorError, safe_open

from slidebag.errors import SlidebagError

if TYPE_CHECKING:
    import numpy as np

ARRAYS_FORMAT = 1
NEGATIVE_NUMBER = re.compile(r"-(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", re.ASCII)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    """Write `text`, but leave the file and its date alone if it already says that."""
    data = text.encode()
    if not path.exists() or path.read_bytes() != data:
        write_bytes(path, data)


def write_json(path: Path, value: object, sort_keys: bool = True) -> None:
    write_text(path, json.dumps(value, sort_keys=sort_keys))


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(spreadsheet_text, row) for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    write_text(path, csv_text(rows))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], about: Mapping[str, Any]) -> None:
    """One safetensors file that holds the arrays, their checksum and a JSON description of them."""
    import numpy as np
    from safetensors.numpy import save

    metadata = {
        "slidebag": json.dumps({**about, "format": ARRAYS_FORMAT, "checksum": content_hash(arrays)}, sort_keys=True)
    }
    write_bytes(path, save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except (SafetensorError, FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise SlidebagError(f"{path} is missing or damaged ({error}). Run the workflow again to rebuild it.") from error


def load_about(path: Path) -> dict[str, Any]:
    with _opened(path) as file:
        about = json.loads(file.metadata()["slidebag"])
        check_format(path, about["format"], ARRAYS_FORMAT)
    return about


def load_arrays(path: Path, prefix: str = "") -> dict[str, np.ndarray]:
    """The arrays whose names start with `prefix`, without it."""
    with _opened(path) as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}


def load_rows(path: Path, name: str, start: int, stop: int) -> np.ndarray:
    """Without reading the rest."""
    with _opened(path) as file:
        return file.get_slice(name)[start:stop]


def content_hash(arrays: Mapping[str, np.ndarray]) -> str:
    hasher = hashlib.sha256()
    for name in sorted(arrays):
        hasher.update(name.encode())
        hasher.update(arrays[name].tobytes())
    return hasher.hexdigest()


def verify_arrays(path: Path) -> None:
    if (checksum := load_about(path).get("checksum")) and checksum != content_hash(load_arrays(path)):
        raise SlidebagError(f"{path} has changed since it was written. Delete it, and run the workflow again.")


def save_progress(path: Path, state: dict[str, Any]) -> None:
    """Tensors and plain values of an unfinished training."""
    import torch

    torch.save(state, data := io.BytesIO())  # torch's own writer hides a full disk's error
    write_bytes(path, data.getvalue())


def load_progress(path: Path | None) -> dict[str, Any]:
    """Empty if there is none."""
    import torch

    return torch.load(path, map_location="cpu", weights_only=True) if path and path.exists() else {}


def check_format(path: Path, found: int, supported: int) -> None:
    if found > supported:
        raise SlidebagError(f"{path} has format version {found}, newer than this slidebag's {supported}. Upgrade it.")


def spreadsheet_text(cell: Any) -> Any:
    """Keep a user's text from running as a formula when a CSV is opened in a spreadsheet."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula and not NEGATIVE_NUMBER.fullmatch(cell) else cell


def read_current_json(path: Path) -> Any:
    """For a file that is looked into many times. It is read again only once it has changed."""
    return _read_version(path.absolute(), path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _read_version(path: Path, _date: int) -> Any:
    return read_json(path)

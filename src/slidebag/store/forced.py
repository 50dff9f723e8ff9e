"""The files that the user has asked to have made again. Until then they count as absent, but nothing is deleted."""

from collections.abc import Iterable
from pathlib import Path

from slidebag.files import read_current_json, write_json
from slidebag.store.paths import FORCED


def mark_forced(files: Iterable[Path]) -> None:
    write_json(FORCED, {str(path): path.stat().st_mtime_ns for path in files if path.exists()})


def is_forced(path: Path) -> bool:
    return FORCED.exists() and read_current_json(FORCED).get(str(path)) == path.stat().st_mtime_ns

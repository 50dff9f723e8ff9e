"""Where the file with a given fingerprint lies today. Paths stay out of specs, so moving files redoes nothing."""

from functools import cache
from pathlib import Path
from typing import Any

from slidebag.errors import SlidebagError
from slidebag.files import read_json
from slidebag.plan.fingerprints import slide_fingerprint
from slidebag.plan.paths import LOCATIONS
from slidebag.plan.specs import Strict


class Location(Strict):
    path: str
    id: str = ""
    mpp: float | None = None
    tissue: str | None = None
    drawn: bool = False  # a synthetic slide, known by its recipe


def verified_path(key: str) -> Path:
    """A job may wait for days. If its file has been replaced by then, its result must not go under the old key."""
    found = location(key)
    path = Path(found.path)
    if not found.drawn and not (path.is_file() and key.startswith(slide_fingerprint(path))):
        raise SlidebagError(f"{path} has changed or moved since this run was planned. Run the same command again.")
    return path


def location(key: str) -> Location:
    return Location(**_index(LOCATIONS.absolute(), LOCATIONS.stat().st_mtime_ns)[key])


@cache
def _index(path: Path, _version: int) -> dict[str, Any]:
    return read_json(path)

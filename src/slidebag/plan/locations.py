"""Where the file with a given fingerprint lies today. Paths stay out of specs, so moving files redoes nothing."""

from functools import cache
from typing import Any

from slidebag.files import read_json
from slidebag.plan.paths import LOCATIONS
from slidebag.plan.specs import Strict


class Location(Strict):
    path: str
    id: str = ""
    mpp: float | None = None
    tissue: str | None = None


def location(key: str) -> Location:
    return Location(**_index(LOCATIONS.absolute(), LOCATIONS.stat().st_mtime_ns)[key])


@cache
def _index(path: Any, _version: int) -> dict[str, Any]:
    return read_json(path)

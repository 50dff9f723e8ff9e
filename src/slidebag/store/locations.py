"""Where the file with a given fingerprint lies today. Paths stay out of specs, so moving files redoes nothing."""

from pathlib import Path

from slidebag.errors import SlidebagError
from slidebag.files import read_current_json
from slidebag.records import Strict
from slidebag.store.fingerprints import slide_fingerprint
from slidebag.store.paths import LOCATIONS


class Location(Strict):
    path: str
    id: str = ""
    mpp: float | None = None
    tissue: str | None = None
    synthetic: bool = False  # such a slide is known by its recipe
    slide: str | None = None  # behind imported features

    @property
    def pixels(self) -> str:
        return self.slide or self.path


def verified_path(key: str) -> Path:
    """A job may wait for days. If its file has been replaced by then, its result must not go under the old key."""
    found = location(key)
    path = Path(found.path)
    if not found.synthetic and not (path.is_file() and key.startswith(slide_fingerprint(path))):
        raise SlidebagError(f"{path} has changed or moved since this run was planned. Run the same command again.")
    return path


def location(key: str) -> Location:
    return Location(**read_current_json(LOCATIONS)[key])


def is_located(key: str) -> bool:
    return key in read_current_json(LOCATIONS)

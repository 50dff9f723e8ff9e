"""Whether a stored result can stay: it is whole, and its parents are still the ones that it was made from.

A key says what a result should be, but training amplifies rounding, so a run that is rebuilt on other hardware is
another model under the same key. Each result therefore records its parents' content. Files of format 1 may state no
content and no parents; such a result holds until one of its parents is written again.
"""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from slidebag.errors import SlidebagError
from slidebag.files import load_about, verify_arrays
from slidebag.records import digest
from slidebag.store.forced import is_forced


def lineage(parents: Iterable[Path]) -> str | None:
    stated = {str(path): _content(path.absolute(), path.stat().st_mtime_ns) for path in parents if path.exists()}
    known = {name: content for name, content in stated.items() if content}
    return digest(known) if known else None


def current(path: Path, parents: str | None = None) -> bool:
    """`parents` is their `lineage` today."""
    about = description(path)
    return about is not None and about.get("parents") == parents


def description(path: Path) -> dict | None:
    """What a stored file says about itself. None if it is absent, damaged, or to be redone by force."""
    if not path.exists() or is_forced(path):
        return None
    try:
        if path.suffix != ".h5":
            verify_arrays(path)
        return _about(path)
    except SlidebagError:
        return None


def diverged(*paths: Path) -> bool:
    return any(load_about(path)["diverged"] for path in paths)


def _about(path: Path) -> dict:
    if path.suffix != ".h5":
        return load_about(path)
    from slidebag.features.hdf5 import read_about

    return read_about(path)


@lru_cache(maxsize=1 << 18)
def _content(path: Path, _version: int) -> str | None:
    """Features are known by their tiles and weights, so that rounding in one slide's features retrains nothing."""
    return _about(path).get("origin" if path.suffix == ".h5" else "checksum")

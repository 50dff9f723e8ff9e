"""Imported features may come from different encoders."""

from pathlib import Path

from slidebag.errors import SlidebagError
from slidebag.store.locations import location


def require_width(path: Path, found: int, width: int) -> None:
    if found != width:
        raise SlidebagError(
            f"{location(path.stem).path} has {found} features per tile, but other slides have {width}. "
            "Extract all of them with one encoder."
        )

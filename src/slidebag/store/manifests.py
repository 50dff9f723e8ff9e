"""Lists of bags, named by their content. A bag is one or more slides, and is called by their keys joined with `+`."""

from collections.abc import Iterable
from typing import Any

from slidebag.files import read_json
from slidebag.store.paths import manifest_path


def read_manifest(key: str) -> Any:
    return read_json(manifest_path(key))


def bag_of(slides: Iterable[str]) -> str:
    return "+".join(slides)


def slides_of(*bags: str) -> list[str]:
    return [slide for bag in bags for slide in bag.split("+")]


def slides_seen(split: str, *parts: str) -> list[str]:
    """Those that a run on this split trains or validates on; or those of these parts alone."""
    by_part = read_manifest(split)
    return slides_of(*(bag for part in parts or by_part for bag, _ in by_part[part]))

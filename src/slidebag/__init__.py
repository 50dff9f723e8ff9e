"""From whole-slide images to results tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slidebag.errors import SlidebagError

if TYPE_CHECKING:
    from slidebag.slides.slide import open_slide

__all__ = ["SlidebagError", "open_slide"]

# Imported on first use, so that the planner and `slidebag --help` start without image libraries or torch.
_HOMES = {"open_slide": "slidebag.slides.slide"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slidebag' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

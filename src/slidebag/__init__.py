"""From whole-slide images to results tables."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slidebag.errors import SlidebagError

if TYPE_CHECKING:
    from slidebag.models.predictor import load_model
    from slidebag.slides.slide import open_slide

__all__ = ["SlidebagError", "load_model", "open_slide"]

# Imported on first use, so that the planner and `slidebag --help` start without image libraries or torch.
_HOMES = {"load_model": "slidebag.models.predictor", "open_slide": "slidebag.slides.slide"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slidebag' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

"""From whole-slide images to results tables. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slidebag.errors import SlidebagError

if TYPE_CHECKING:
    from slidebag.aggregators.base import Aggregator
    from slidebag.api import build_aggregator, run
    from slidebag.encoders.base import Encoder
    from slidebag.mil.contract import Aggregate, Classifier, Network
    from slidebag.models.contracts import check_plugin
    from slidebag.models.predictor import load_model
    from slidebag.models.slide_encoder import load_encoder
    from slidebag.slides.slide import open_slide

__all__ = [
    "Aggregate", "Aggregator", "Classifier", "Encoder", "Network", "SlidebagError", "build_aggregator", "check_plugin",
    "load_encoder", "load_model", "open_slide", "run",
]  # fmt: skip

# Imported on first use, so that the planner and `slidebag --help` start without image libraries or torch.
_HOMES = {
    "run": "api",
    "build_aggregator": "api",
    "load_model": "models.predictor",
    "load_encoder": "models.slide_encoder",
    "open_slide": "slides.slide",
    "Aggregator": "aggregators.base",
    "Encoder": "encoders.base",
    "Network": "mil.contract",
    "Classifier": "mil.contract",
    "Aggregate": "mil.contract",
    "check_plugin": "models.contracts",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slidebag' has no attribute {name!r}")
    return getattr(import_module(f"slidebag.{_HOMES[name]}"), name)

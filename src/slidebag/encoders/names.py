"""From a name to its encoder: a component's, `transformers:owner/name`, or else one of timm's."""

from typing import Any

from slidebag.encoders.base import ENCODERS, Encoder
from slidebag.encoders.timm_models import AnyTimmModel
from slidebag.encoders.transformers_models import PREFIX, AnyTransformersModel


def encoder_named(name: str) -> Encoder:
    return ENCODERS[name]() if name in ENCODERS else _from_a_library(name)


def stored_encoder(name: str, plugin: str | None, **options: Any) -> Encoder:
    """The one that stored weights belong to, even if a plug-in in use has taken a name of timm's."""
    return ENCODERS.exactly(name, plugin)() if plugin or name in ENCODERS.built_in else _from_a_library(name, **options)


def _from_a_library(name: str, **options: Any) -> Encoder:
    return (AnyTransformersModel if name.startswith(PREFIX) else AnyTimmModel)(model=name, **options)

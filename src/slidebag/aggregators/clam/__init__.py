"""Single-branch CLAM."""

from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, PositiveInt

from slidebag.aggregators.base import Aggregator

if TYPE_CHECKING:
    from slidebag.mil.contract import Network


class Clam(Aggregator):
    name = "clam_sb"
    is_default = True
    without_tile_losses = {"instance_weight": 0.0, "subtyping": False}

    width: PositiveInt = 512
    attention_width: PositiveInt = 256
    dropout: float = Field(default=0.25, ge=0, lt=1)
    instance_weight: NonNegativeFloat = 0.1
    subtyping: bool = False

    def build(self, features: int, outputs: int) -> Network:
        from slidebag.aggregators.clam.network import ClamNetwork

        return ClamNetwork(features, outputs, **self.model_dump())

"""Transformer-based MIL."""

from typing import TYPE_CHECKING

from pydantic import Field, PositiveInt

from slidebag.aggregators.base import Aggregator

if TYPE_CHECKING:
    from slidebag.mil.contract import Network


class TransMIL(Aggregator):
    name = "transmil"
    training = {"loss": "bce", "lr": 2e-4, "weight_decay": 1e-5, "optimizer": "lookahead_radam", "balanced": False}
    recipes = {"vib": {"loss": "ce", "width": 384, "landmarks": 192}}
    bytes_per_tile = 65_000

    width: PositiveInt = Field(default=512, multiple_of=8)  # for its 8 heads
    landmarks: PositiveInt = 256

    def build(self, features: int, outputs: int) -> Network:
        from slidebag.aggregators.transmil.network import TransMILNetwork

        return TransMILNetwork(features, outputs, **self.model_dump())

"""Attention-based MIL."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from slidebag.aggregators.base import IBMIL_TRAINING, VIB_TRAINING, Aggregator

if TYPE_CHECKING:
    from slidebag.mil.contract import Network


class ABMIL(Aggregator):
    name = "abmil"
    training = IBMIL_TRAINING
    recipes = {"vib": VIB_TRAINING | {"width": 256, "attention_width": 256, "gated": True}}

    width: PositiveInt | None = None  # None pools the features themselves
    attention_width: PositiveInt | None = None  # None is as wide as what it pools
    gated: bool = False

    def build(self, features: int, outputs: int) -> Network:
        from slidebag.aggregators.abmil.network import ABMILNetwork

        return ABMILNetwork(features, outputs, **self.model_dump())

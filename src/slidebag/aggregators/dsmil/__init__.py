"""Dual-stream MIL."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from slidebag.aggregators.base import IBMIL_TRAINING, Aggregator

if TYPE_CHECKING:
    from slidebag.mil.contract import Network


class DSMIL(Aggregator):
    name = "dsmil"
    training = IBMIL_TRAINING

    attention_width: PositiveInt = 128

    def build(self, features: int, outputs: int) -> Network:
        from slidebag.aggregators.dsmil.network import DSMILNetwork

        return DSMILNetwork(features, outputs, **self.model_dump())

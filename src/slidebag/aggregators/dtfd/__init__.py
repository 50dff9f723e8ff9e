"""Double-tier feature distillation."""

from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from slidebag.aggregators.base import Aggregator

if TYPE_CHECKING:
    from slidebag.mil.contract import Network


class DTFD(Aggregator):
    name = "dtfd"
    training = {"loss": "bce", "epochs": 20, "weight_decay": 5e-3, "schedule": "halfway", "balanced": False}
    recipes = {"vib": {"loss": "ce", "width": 512, "distillation": "afs", "weight_decay": 1e-4, "epochs": 50}}

    width: PositiveInt | None = None  # None is half as wide as the features
    attention_width: PositiveInt = 128
    pseudo_bags: PositiveInt = 4
    distillation: Literal["maxs", "maxmins", "afs"] = "maxmins"

    def build(self, features: int, outputs: int) -> Network:
        from slidebag.aggregators.dtfd.network import DTFDNetwork

        return DTFDNetwork(features, outputs, **self.model_dump())

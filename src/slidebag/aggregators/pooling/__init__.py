"""Mean and max pooling."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from slidebag.aggregators.base import IBMIL_TRAINING, VIB_TRAINING, Aggregator

if TYPE_CHECKING:
    from torch import Tensor

    from slidebag.mil.contract import Network


class Pooling(Aggregator):
    training = IBMIL_TRAINING
    recipes = {"vib": VIB_TRAINING | {"width": 384}}

    width: PositiveInt | None = None  # None pools the features themselves

    def pool(self, tiles: Tensor) -> Tensor:
        raise NotImplementedError

    def build(self, features: int, outputs: int) -> Network:
        from slidebag.aggregators.pooling.network import PoolingNetwork

        return PoolingNetwork(features, outputs, self.pool, self.width)


class Mean(Pooling):
    name = "mean"

    def pool(self, tiles: Tensor) -> Tensor:
        return tiles.mean(0, keepdim=True)


class Max(Pooling):
    name = "max"

    def pool(self, tiles: Tensor) -> Tensor:
        return tiles.amax(0, keepdim=True)

"""Stain normalisers that are fitted on each slide by itself."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from slidebag.transforms.base import Stain

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


class Macenko(Stain):
    name = "macenko"

    def fit(self, pixels: np.ndarray) -> Callable[[Tensor], Tensor]:
        from slidebag.transforms.stains.maps import fit_map, macenko_map

        return fit_map(macenko_map, pixels)


class Reinhard(Stain):
    name = "reinhard"

    def fit(self, pixels: np.ndarray) -> Callable[[Tensor], Tensor]:
        from slidebag.transforms.stains.maps import fit_map, reinhard_map

        return fit_map(reinhard_map, pixels)

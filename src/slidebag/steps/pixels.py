"""The pixels behind rows of a stored bag, for stage 2."""

import numpy as np
import torch

from slidebag.features.store import read_grid
from slidebag.features.tiles import TileReader
from slidebag.plan.specs import Features
from slidebag.steps.tile import open_located
from slidebag.vib.selection import read_chosen


def read_pixels(key: str, features: Features, device: torch.device, rows: np.ndarray) -> np.ndarray:
    grid = read_grid(features.path(key))
    assert grid
    with open_located(key) as slide:
        return read_chosen(TileReader(slide, grid, features, device, key), rows)

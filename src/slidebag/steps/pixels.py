"""The pixels behind rows of a stored bag, for fine-tuning."""

from contextlib import ExitStack

import numpy as np
import torch

from slidebag.features.hdf5 import read_about, read_grid
from slidebag.features.tiles import TileReader
from slidebag.methods.vib.selection import read_chosen
from slidebag.steps.tile import open_located
from slidebag.store.manifests import slides_of
from slidebag.store.specs import Features


def read_pixels(bag: str, features: Features, device: torch.device, rows: np.ndarray) -> np.ndarray:
    with ExitStack() as slides:
        readers = []
        for key in slides_of(bag):
            grid = read_grid(features.path(key))
            assert grid
            readers.append(TileReader(slides.enter_context(open_located(key)), grid, features, device, key))
        return read_chosen(readers, rows)


def tile_offset(key: str, features: Features) -> np.ndarray:
    """Where QuPath's coordinates start. A new reader writes the file of tiles again, while features stay."""
    assert features.tiling
    tiles = features.tiling.path(key)
    return read_about(tiles if tiles.exists() else features.path(key))["offset"]

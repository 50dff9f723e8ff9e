"""Choosing stage 2's tiles and reading them. The choice uses no label."""

import zlib
from typing import TYPE_CHECKING

import numpy as np
import torch

from slidebag.errors import SlidebagError
from slidebag.vib.gate import Gated

if TYPE_CHECKING:
    from slidebag.features.tiles import TileReader


def choose_tiles(selector: Gated | None, bag: torch.Tensor, count: int, seed: int, slide: str) -> np.ndarray:
    """Indices of the gate's top tiles or, as the control, of tiles drawn once for this slide and seed."""
    if selector:
        return selector.select(bag, count).cpu().numpy()
    return np.sort(np.random.default_rng([seed, zlib.crc32(slide[:16].encode())]).permutation(len(bag))[:count])


def read_chosen(reader: "TileReader", chosen: np.ndarray) -> np.ndarray:
    """(K, H, W, 3) uint8 in the order of `chosen`, which is sorted, with the reader's pixel transforms applied."""
    size, found = reader.grid.size, 0
    tiles = np.empty((len(chosen), size, size, 3), np.uint8)
    for indices, images in reader.batches(chosen, torch.get_num_threads()):
        transformed = reader.transform(indices, images).to(torch.uint8).permute(0, 2, 3, 1)
        tiles[np.searchsorted(chosen, indices)] = transformed.cpu().numpy()
        found += len(indices)
    if found < len(chosen):
        raise SlidebagError(f"{reader.slide.path} has tiles that decoded before but do not now. Copy the slide again.")
    return tiles

"""Choosing the tiles of stage 2 or of a cascade, and reading them. The choice uses no label."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from slidebag.errors import SlidebagError
from slidebag.methods.vib.gate import Gated
from slidebag.slides.grid import Grid

if TYPE_CHECKING:
    from slidebag.features.tiles import TileReader


def choose_tiles(selector: Gated | None, bag: torch.Tensor, count: int, seed: int, name: str) -> np.ndarray:
    """Indices of the gate's top tiles or, as the control, of random ones that are fixed by the bag and the seed."""
    if selector:
        return selector.select(bag, count).cpu().numpy()
    return np.sort(np.random.default_rng([seed, zlib.crc32(name[:16].encode())]).permutation(len(bag))[:count])


def read_chosen(readers: Sequence[TileReader], chosen: np.ndarray) -> np.ndarray:
    """(K, H, W, 3) uint8 with their pixel transforms applied. `chosen` are sorted rows of the bag of these slides."""
    ends = np.cumsum([len(reader.grid.coords) for reader in readers])
    by_slide = np.split(chosen, np.searchsorted(chosen, ends[:-1]))
    parts = [
        _read(*each) for each in zip(readers, map(np.subtract, by_slide, [0, *ends[:-1]], strict=True), strict=True)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _read(reader: TileReader, chosen: np.ndarray) -> np.ndarray:
    size, found = reader.grid.size, 0
    tiles = np.empty((len(chosen), size, size, 3), np.uint8)
    for indices, images in reader.batches(chosen, torch.get_num_threads()):
        transformed = reader.transform(indices, images).to(torch.uint8).permute(0, 2, 3, 1)
        tiles[np.searchsorted(chosen, indices)] = transformed.cpu().numpy()
        found += len(indices)
    if found < len(chosen):
        raise SlidebagError(f"{reader.slide.path} has tiles that decoded before but do not now. Copy the slide again.")
    return tiles


def cascade_grid(selector: Gated, screened: np.ndarray, grid: Grid, count: int) -> Grid:
    """The tiles that go on to the large encoder, from the cheap one's features of this grid."""
    rows = selector.select(torch.from_numpy(screened).to(next(selector.parameters()).device), count)
    return replace(grid, coords=grid.coords[rows.cpu().numpy()])


def among_all(scores: dict[str, np.ndarray], own: Sequence[Grid], whole: Sequence[Grid]) -> dict[str, np.ndarray]:
    """A cascade's tile scores on the `whole` grid of each slide. The tiles that it never saw have NaN."""
    places = [(number, *xy) for number, grid in enumerate(whole) for xy in grid.coords.tolist()]
    row_of = {place: row for row, place in enumerate(places)}
    rows = [row_of[number, *xy] for number, grid in enumerate(own) for xy in grid.coords.tolist()]
    spread = {}
    for kind, values in ({"selected": np.ones(len(rows), bool)} | scores).items():
        spread[kind] = np.full((*values.shape[:-1], len(places)), kind != "selected" and np.nan, values.dtype)
        spread[kind][..., rows] = values
    return spread

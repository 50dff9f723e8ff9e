"""An overview in cells of a few pixels, and their neighbourhoods. In NumPy, since importing SciPy takes longer."""

import numpy as np

CELL = 4  # pixels on a side
STRIP = 16 * CELL  # rows at a time, which stay in the processor's cache


def cell_sums(values: np.ndarray) -> np.ndarray:
    """(..., H, W) of bytes, with sides that are whole cells -> the sum in each cell."""
    rows = values[..., ::CELL, :].astype(np.uint16)
    for offset in range(1, CELL):
        rows += values[..., offset::CELL, :]
    sums = rows[..., ::CELL].copy()
    for offset in range(1, CELL):
        sums += rows[..., offset::CELL]
    return sums


def around(cells: np.ndarray, radius: int = 1) -> np.ndarray:
    """The mean over each cell's square neighbourhood."""
    return sums_around(cells, radius) / np.float32((2 * radius + 1) ** 2)


def sums_around(cells: np.ndarray, radius: int = 1) -> np.ndarray:
    """The sum over each cell's square neighbourhood, which must fit 16 bits."""
    height, width = cells.shape
    padded = np.pad(cells, radius, "edge")
    rows = padded[:height].astype(np.uint16)
    for offset in range(1, 2 * radius + 1):
        rows += padded[offset : offset + height]
    sums = rows[:, :width].copy()
    for offset in range(1, 2 * radius + 1):
        sums += rows[:, offset : offset + width]
    return sums


def spread(seeds: np.ndarray, within: np.ndarray | None = None, steps: int = 1) -> np.ndarray:
    """The seeds, and what so many steps to a neighbour reach from them without leaving `within`."""
    padded = np.pad(seeds, 1)
    reached = padded[1:-1, 1:-1]
    for _ in range(steps if seeds.any() else 0):
        rows = padded[:-2] | padded[1:-1] | padded[2:]
        beside = rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
        reached |= beside if within is None else beside & within
    return reached

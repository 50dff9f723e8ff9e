"""Reading tiles at a resolution in µm per pixel."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from slidebag.errors import SlidebagError
from slidebag.slides.pyramid import open_pyramid
from slidebag.slides.sources import WHITE, Undecodable

PLAUSIBLE_MPP = 0.05, 20.0
MOST_ENLARGEMENT = 2.2
CACHE_BYTES = 32 << 20  # decoded blocks kept between calls, for callers who read a row at a time
GATHER_BYTES = 64 << 20


@dataclass(frozen=True)
class Scale:
    """A tile is `side` pixels of a level that is decoded `shrink` times smaller, resized to `size` if need be."""

    level: int
    shrink: int
    side: int
    size: int
    footprint: int  # the tile's side at level 0


class Slide:
    """An open slide, which several threads may read at once."""

    def __init__(self, path: Path, mpp: float | None = None) -> None:
        self.path, self._given_mpp = path, mpp
        with ExitStack() as resources:
            self._pyramid = open_pyramid(path, resources)
            self._resources = resources.pop_all()
        self.levels, self.offset = self._pyramid.levels, self._pyramid.offset
        self.dimensions = self.levels[0].size
        width, height = self.levels[0].source.block
        self._block = lru_cache(max(2, CACHE_BYTES // (3 * width * height)))(self._decode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._block.cache_clear()
        self._resources.close()

    @property
    def mpp(self) -> float:
        """µm per pixel at level 0. It is never guessed, not even from the objective's power."""
        stated = (self._given_mpp,) * 2 if self._given_mpp else self._pyramid.mpp
        if stated is None:
            cause = "does not record its resolution"
        elif not PLAUSIBLE_MPP[0] <= stated[0] <= PLAUSIBLE_MPP[1]:
            cause = f"has an implausible resolution, {stated[0]:g} µm/px"
        elif abs(stated[1] / stated[0] - 1) > 0.05:
            cause = f"has pixels that are not square ({stated[0]:g} by {stated[1]:g} µm)"
        else:
            return stated[0]
        raise SlidebagError(
            f"{self.path} {cause}. Give its µm per pixel in the sample sheet's `mpp` column (`--slide-mpp` on the "
            "command line, `mpp=` to open_slide)."
        )

    def scale(self, mpp: float, size: int, tolerance: float = 0.05) -> Scale:
        if mpp <= 0 or size < 1:
            raise SlidebagError(f"mpp and size must be positive, not {mpp} and {size}.")
        if self.mpp / mpp > MOST_ENLARGEMENT:
            raise SlidebagError(
                f"{self.path} is scanned at {self.mpp:.3g} µm/px, too coarse for tiles at {mpp:g} µm/px. "
                "Ask for a larger mpp."
            )
        return self.scale_by(mpp / self.mpp, size, tolerance)

    def scale_by(self, downsample: float, size: int, tolerance: float = 0.05) -> Scale:
        """A stored level, or a halving of one, that is within the tolerance; else the nearest finer one, resampled."""
        options = [
            (level.downsample * shrink / downsample, number, shrink)
            for number, level in enumerate(self.levels)
            for shrink in (2**power for power in range(10))
            if not (level.source.block[0] % shrink or level.source.block[1] % shrink)
        ]
        if close := [option for option in options if abs(option[0] - 1) <= tolerance + 1e-9]:
            _, number, shrink = min(close, key=lambda option: option[2])
            side = size
        else:
            finer = [option for option in options if option[0] < 1] or options[:1]
            ratio, number, shrink = max(finer, key=lambda option: (round(option[0], 2), -option[2]))
            side = round(size / ratio)
        return Scale(number, shrink, side, size, round(side * shrink * self.levels[number].downsample))

    def read_tiles(self, coords: ArrayLike, mpp: float, size: int, tolerance: float = 0.05) -> np.ndarray:
        """(N, 2) level-0 top-left x, y -> (N, size, size, 3) uint8 RGB, white beyond the scanned area."""
        coords = np.asarray(coords)
        if coords.size and (coords.ndim != 2 or coords.shape[1] != 2):
            raise SlidebagError(f"coords must have the shape (N, 2), not {coords.shape}.")
        return self.read_all(coords.reshape(-1, 2), self.scale(mpp, size, tolerance))

    def read_all(self, coords: np.ndarray, scale: Scale) -> np.ndarray:
        tiles, intact = self.read(coords, scale)
        if not intact.all():
            x, y = coords[~intact][0]
            raise SlidebagError(
                f"{self.path} is damaged: the tile at {x}, {y} cannot be decoded. Copy the slide again."
            )
        return tiles

    def read(self, coords: np.ndarray, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
        """The tiles, and for each whether all of it could be decoded."""
        origins = np.rint(coords / self.levels[scale.level].downsample).astype(np.int64)
        tiles = np.empty((len(coords), scale.size, scale.size, 3), np.uint8)
        intact = np.ones(len(coords), bool)
        # A tile that starts between two shrunken pixels is cut at the level's own size, so that it does not shift.
        aligned = ~(origins % scale.shrink).any(axis=1)
        if scale.side == scale.size and aligned.all():
            self._gather(scale.level, scale.shrink, origins // scale.shrink, tiles, intact)
            return tiles, intact
        for chosen, shrink in ((aligned, scale.shrink), (~aligned, 1)):
            side, indices = scale.side * scale.shrink // shrink, np.flatnonzero(chosen)
            step = max(1, GATHER_BYTES // (3 * side * side))
            for part in (indices[start : start + step] for start in range(0, len(indices), step)):
                large, whole = np.empty((len(part), side, side, 3), np.uint8), np.ones(len(part), bool)
                self._gather(scale.level, shrink, origins[part] // shrink, large, whole)
                intact[part] = whole
                for index, pixels in zip(part, large, strict=True):
                    tiles[index] = _resized(pixels, scale.size)
        return tiles, intact

    def _gather(self, number: int, shrink: int, origins: np.ndarray, tiles: np.ndarray, intact: np.ndarray) -> None:
        """Fill `tiles` from the blocks under them, decoding each block once. `origins` are in shrunken pixels."""
        level, side = self.levels[number], tiles.shape[1]
        block_width, block_height = (length // shrink for length in level.source.block)
        width, height = (ceil(length / shrink) for length in level.size)
        users = defaultdict(list)
        for index, (x, y) in enumerate(origins.tolist()):
            if x < 0 or y < 0 or x + side > width or y + side > height:
                tiles[index] = WHITE
            if -side < x < width and -side < y < height:
                for row in range(max(y, 0) // block_height, (min(y + side, height) - 1) // block_height + 1):
                    for column in range(max(x, 0) // block_width, (min(x + side, width) - 1) // block_width + 1):
                        users[row, column].append((index, x, y))
        for (row, column), places in sorted(users.items()):
            try:
                block = self._block(number, column, row, shrink)
            except Undecodable:
                block = None
                intact[[index for index, _, _ in places]] = False
            left, top = column * block_width, row * block_height
            for index, x, y in places:
                x0, x1 = max(x, left), min(x + side, left + block_width, width)
                y0, y1 = max(y, top), min(y + side, top + block_height, height)
                patch = WHITE if block is None else block[y0 - top : y1 - top, x0 - left : x1 - left]
                tiles[index, y0 - y : y1 - y, x0 - x : x1 - x] = patch

    def _decode(self, level: int, column: int, row: int, shrink: int) -> np.ndarray | None:
        return self.levels[level].source.decode(column, row, shrink)


def open_slide(path: str | PathLike[str], mpp: float | None = None) -> Slide:
    """Open a slide. `mpp` gives its µm per pixel at level 0, in place of what the file says."""
    return Slide(Path(path), mpp)


def _resized(pixels: np.ndarray, size: int) -> np.ndarray:
    if len(pixels) == size:
        return pixels
    image = Image.fromarray(pixels)
    factor, rest = divmod(len(pixels), size)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR) if rest else image.reduce(factor))

"""Laying tiles over a slide's tissue. Tiles are coordinates, never image files."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from slidebag.errors import SlidebagError
from slidebag.files import atomic
from slidebag.plan.specs import Tiling
from slidebag.slides.overview import Overview, read_overview
from slidebag.slides.slide import Slide
from slidebag.slides.tissue import find_tissue, is_brightfield

# Per tissue mode: the overview's pixels across a tile, and the share of a tile that tissue must cover.
MODES = {"solid": (12, 0.25), "cytology": (32, 0.01)}
FRAGMENT = 0.06  # enough for a tile that has no other beside it
MOST_INK = 0.3
MOST_TILES = 5_000_000
PICTURE_SIDE = 1024


@dataclass(frozen=True)
class Grid:
    coords: np.ndarray  # (N, 2) level-0 top-left x, y, row by row
    size: int
    footprint: int  # a tile's side at level 0
    mpp: float  # achieved


def lay_tiles(slide: Slide, tiling: Tiling, outline: Path | None = None, picture: Path | None = None) -> Grid:
    """The tiles on tissue, or inside the user's `outline` of it. The grid starts at the slide's origin."""
    scale = slide.scale(tiling.mpp, tiling.size, tiling.tolerance)
    # A whole number of decoded pixels, so that every tile starts on one.
    stride = max(1, round(scale.side * (1 - tiling.overlap / tiling.size))) * scale.footprint / scale.side
    counts = [max(1, ceil((length - scale.footprint) / stride) + 1) for length in slide.dimensions]
    if counts[0] * counts[1] > MOST_TILES:
        raise SlidebagError(
            f"{slide.path} would have over {MOST_TILES:,} tiles. Use a larger size or mpp, or less overlap."
        )
    xs, ys = (np.rint(np.arange(count) * stride).astype(np.int64) for count in counts)
    across, least = MODES[tiling.tissue]
    overview = read_overview(slide, scale.footprint / across)

    def cover(mask: np.ndarray) -> np.ndarray:
        return _cover(mask, xs / overview.downsample, ys / overview.downsample, scale.footprint / overview.downsample)

    if outline:
        from slidebag.slides.annotations import rasterize, read_outline

        kept = (
            cover(rasterize(read_outline(outline, slide.offset), overview.damaged.shape, overview.downsample)) >= least
        )
    else:
        if not is_brightfield(overview.pixels):
            raise SlidebagError(
                f"{slide.path} is dark all over, as fluorescence is. Only brightfield slides can be used."
            )
        tissue, ink = find_tissue(overview.pixels, tiling.tissue == "cytology")
        # Damaged areas may hide tissue: they get tiles, which are then read, or dropped and counted.
        share = cover(tissue | overview.damaged)
        kept = share >= least
        fragments = (share >= FRAGMENT) & ~_with_neighbours(kept)
        kept = (kept | fragments) & (cover(ink) <= MOST_INK)
    rows, columns = np.nonzero(kept)
    achieved = slide.mpp * scale.footprint / tiling.size
    grid = Grid(np.stack([xs[columns], ys[rows]], axis=1), tiling.size, scale.footprint, achieved)
    if picture:
        with atomic(picture) as temporary:
            _mask_picture(overview, grid).save(temporary, quality=80)
    if not len(grid.coords):
        raise SlidebagError(
            f"{slide.path} shows no tissue{f' (see {picture})' if picture else ''}. For scattered cells use the tissue "
            "mode `cytology`; for faint tissue give an outline in the sheet's `tissue_outline` column."
        )
    return grid


def _cover(mask: np.ndarray, xs: np.ndarray, ys: np.ndarray, side: float) -> np.ndarray:
    """The share of each tile that the mask covers, (rows, columns), from running sums along each axis."""
    sums = mask
    for starts in (xs, ys):
        running = np.zeros((sums.shape[0], sums.shape[1] + 1), np.int32)
        np.cumsum(sums, axis=1, dtype=np.int32, out=running[:, 1:])
        first = np.minimum(np.rint(starts).astype(int), sums.shape[1])
        sums = (running[:, np.minimum(first + max(1, round(side)), sums.shape[1])] - running[:, first]).T
    return sums / max(1, round(side)) ** 2


def _with_neighbours(mask: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1), (3, 3)).max(axis=(2, 3))


def _mask_picture(overview: Overview, grid: Grid) -> Image.Image:
    """The slide, dimmed wherever there is no tile."""
    image = Image.fromarray(overview.pixels)
    image = image.reduce(ceil(max(image.size) / PICTURE_SIDE))
    zoom = image.width / overview.pixels.shape[1] / overview.downsample
    veil = Image.new("L", image.size, 110)
    draw = ImageDraw.Draw(veil)
    for x0, y0, x1, y1 in np.rint(np.hstack([grid.coords, grid.coords + grid.footprint]) * zoom).tolist():
        draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), fill=0)
    image.paste((40, 50, 60), mask=veil)
    return image

"""Laying tiles over a slide's tissue. Tiles are coordinates, never image files."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image

from slidebag.errors import SlidebagError
from slidebag.files import atomic
from slidebag.slides.cells import spread
from slidebag.slides.glass import is_brightfield
from slidebag.slides.overview import read_overview
from slidebag.slides.slide import Slide
from slidebag.slides.tissue import Masks, find_tissue
from slidebag.store.specs import Tiling

# Per tissue mode: the overview's pixels across a tile, and the share of a tile that tissue must cover.
MODES = {"solid": (12, 0.25), "cytology": (32, 0.01)}
FRAGMENT = 0.06  # enough for a tile that has no other beside it, nor ink of which it may be a splash
MOST_INK = 0.3  # of a tile, unless it has even more tissue
# A slide fails beyond these. Ink has the higher limit, since a ring of pen often has more area than the biopsy in it.
MOST_DROPPED, MOST_UNTILED = 0.75, 0.5
MOST_TILES = 5_000_000
PICTURE_SIDE = 1024


@dataclass(frozen=True)
class Grid:
    coords: np.ndarray  # (N, 2) level-0 top-left x, y, row by row
    size: int
    footprint: int  # a tile's side at level 0
    mpp: float  # achieved
    ink: float = 0.0  # the share of what is on the slide that was dropped as ink
    untiled: float = 0.0  # the share of the stained area that has no tile


@dataclass(frozen=True)
class _Places:
    """Where tiles could lie, in an overview's pixels."""

    lefts: np.ndarray
    tops: np.ndarray
    side: int

    def cover(self, mask: np.ndarray) -> np.ndarray:
        """The share of each tile that the mask covers, (rows, columns)."""
        running = np.zeros((len(self.tops), mask.shape[1] + 1), np.int32)
        for row, top in zip(running, self.tops, strict=True):
            np.cumsum(mask[top : top + self.side].sum(axis=0, dtype=np.uint16), out=row[1:])
        first, last = (np.minimum(edges, mask.shape[1]) for edges in (self.lefts, self.lefts + self.side))
        return (running[:, last] - running[:, first]) / self.side**2

    def under(self, kept: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The pixels that lie under a kept tile."""
        for starts, length in ((self.lefts, shape[1]), (self.tops, shape[0])):
            ends = np.maximum(starts + self.side, np.r_[starts[1:], 0])  # rounding leaves no gap between tiles
            lines, kept = np.ascontiguousarray(kept.T), np.zeros((length, len(kept)), bool)
            for line, start, end in zip(lines, starts, ends, strict=True):
                kept[start:end] |= line
        return kept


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
    lefts, tops = (np.rint(starts / overview.downsample).astype(int) for starts in (xs, ys))
    places, shape = _Places(lefts, tops, max(1, round(scale.footprint / overview.downsample))), overview.damaged.shape
    if outline:
        from slidebag.slides.annotations import rasterize, read_outline

        masks = None
        kept = places.cover(rasterize(read_outline(outline, slide.offset), shape, overview.downsample)) >= least
    elif is_brightfield(overview.pixels):
        masks = find_tissue(overview.pixels, tiling.tissue == "cytology")
        # Damaged areas may hide tissue: they get tiles, which are then read, or dropped and counted.
        kept = _choose(places.cover(masks.tissue | overview.damaged), places.cover(masks.ink), least)
    else:
        raise SlidebagError(f"{slide.path} is dark all over, as fluorescence is. Only brightfield slides can be used.")
    bare = ~places.under(kept, shape)
    rows, columns = np.nonzero(kept)
    coords, achieved = np.stack([xs[columns], ys[rows]], axis=1), slide.mpp * scale.footprint / tiling.size
    grid = Grid(coords, tiling.size, scale.footprint, achieved, *(_losses(masks, bare) if masks else ()))
    if picture:
        with atomic(picture) as temporary:
            _mask_picture(overview.pixels, bare, masks).save(temporary, quality=80)
    _refuse_losses(slide, grid, picture)
    return grid


def _choose(tissue: np.ndarray, ink: np.ndarray, least: float) -> np.ndarray:
    """Which tiles to keep, from the shares of each that tissue and ink cover."""
    enough = tissue >= least
    fragments = (tissue >= FRAGMENT) & ~spread(enough | (ink >= FRAGMENT))
    return (enough | fragments) & (ink <= np.maximum(MOST_INK, tissue))


def _losses(masks: Masks, bare: np.ndarray) -> tuple[float, float]:
    """`Grid.ink` and `Grid.untiled`, given the area that has no tile."""
    areas = masks.ink, masks.stained, masks.ink & bare, masks.stained & bare
    ink, stained, dropped, untiled = (int(np.count_nonzero(area)) for area in areas)
    return dropped / max(1, ink + stained), untiled / max(1, stained)


def _refuse_losses(slide: Slide, grid: Grid, picture: Path | None) -> None:
    remedy = "For scattered cells use the tissue mode `cytology`; for faint tissue give an outline"
    if grid.ink > MOST_DROPPED:
        amount = "little" if len(grid.coords) else "no"
        cause = f"shows {amount} tissue: {grid.ink:.0%} of what is on it looks like ink"
        remedy = "Clean it and scan it again, or give an outline of its tissue"
    elif not len(grid.coords):
        cause = "shows no tissue"
    elif grid.untiled > MOST_UNTILED:
        cause = f"has no tile on {grid.untiled:.0%} of its stained area"
    else:
        return
    see = f" (see {picture})" if picture else ""
    raise SlidebagError(f"{slide.path} {cause}{see}. {remedy} in the sheet's `tissue_outline` column.")


def _mask_picture(pixels: np.ndarray, bare: np.ndarray, masks: Masks | None) -> Image.Image:
    """The slide, dimmed wherever there is no tile, with the ink that was dropped in yellow."""
    factor = ceil(max(bare.shape) / PICTURE_SIDE)
    strips = (pixels[top : top + 16 * factor] for top in range(0, len(pixels), 16 * factor))  # spares a full-size copy
    image = Image.fromarray(np.vstack([np.asarray(Image.fromarray(strip).reduce(factor)) for strip in strips]))
    bare = bare[::factor, ::factor]
    image.paste((40, 50, 60), mask=Image.fromarray(bare * np.uint8(110)))
    if masks:
        image.paste((255, 220, 0), mask=Image.fromarray((bare & masks.ink[::factor, ::factor]) * np.uint8(200)))
    return image


def positions(coords: np.ndarray, footprint: int) -> np.ndarray:
    """Level-0 `coords` counted in tiles from the tissue's corner, which is the same at any scanner's resolution."""
    return (coords - coords.min(axis=0)) / footprint

"""Pictures of evidence. One scale serves every slide and model, so a slide without any stays unmarked."""

import textwrap
from contextlib import suppress
from math import ceil

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.offsetbox import AnchoredOffsetbox
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from PIL import Image, ImageDraw, ImageFont

from slidebag.errors import SlidebagError
from slidebag.evaluation.tile_scores import MARKED
from slidebag.report.heatmaps import painted
from slidebag.slides.grid import Grid
from slidebag.slides.overview import Overview
from slidebag.slides.slide import Slide

SCALE = Normalize(MARKED, 1)
# From clear through yellow to red: no colour of haematoxylin or eosin.
_steps = np.linspace(0, 1, 256)
COLOURS = ListedColormap(np.column_stack([colormaps["YlOrRd"](0.2 + 0.65 * _steps)[:, :3], 0.7 * _steps**1.5]))
DPI = 180
TOLERANCE = 0.01  # a tile keeps its footprint
TOP_TILES, TOP_COLUMNS = 8, 4
LEAST_SIDE, GAP, LINE = 224, 8, 26  # pixels: of a top tile, between two, and of a line of text


def evidence_map(
    overview: Overview,
    coords: np.ndarray,
    footprint: int,
    evidence: np.ndarray,
    mpp: float | None,
    title: str,
    meaning: str,
    inches: float = 5.0,
) -> Figure:
    """The tiled part of the slide, and beside it the same in grey under the evidence. `mpp` is that of level 0."""
    height, width = overview.pixels.shape[:2]
    corners = np.array([coords.min(0), coords.max(0) + footprint]) / overview.downsample
    margin = 0.04 * np.ptp(corners, axis=0).max() * np.array([[-1], [1]])
    (left, top), (right, bottom) = np.clip(corners + margin, 0, (width, height)).round().astype(int)
    plain = Image.fromarray(overview.pixels[top:bottom, left:right])
    shape, origin = np.array(plain.size), overview.downsample * np.array([left, top])
    plain.thumbnail((round(inches * DPI),) * 2)  # Matplotlib would do that many times slower
    downsample = overview.downsample * shape.max() / max(plain.size)
    colours = COLOURS(SCALE(painted(plain.size[::-1], downsample, coords - origin, footprint, evidence)), bytes=True)
    grey = plain.convert("L").point(lambda level: 70 + level * 185 // 255).convert("RGBA")
    across, down = inches * np.maximum(shape / shape.max(), (0.6, 0.4))
    figure = Figure((2 * across + 0.9, down + 0.4 * bool(title)), layout="compressed")
    axes = figure.subplots(1, 2)
    for ax, picture in zip(axes, (plain, Image.alpha_composite(grey, Image.fromarray(colours))), strict=True):
        ax.imshow(picture, interpolation="antialiased")
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set(visible=True, color="#bbbbbb")
    if mpp:
        axes[0].add_artist(_scale_bar(axes[0], plain.width, mpp * downsample))
    bar = figure.colorbar(ScalarMappable(SCALE, COLOURS), ax=axes, aspect=25, pad=0.015)
    bar.set_label(textwrap.fill(meaning, int(14 * down)))
    figure.suptitle(textwrap.fill(title, int(20 * across)), fontsize=12)
    return figure


def known_mpp(slide: Slide) -> float | None:
    """A slide behind imported features need not state one."""
    with suppress(SlidebagError):
        return slide.mpp
    return None


def _scale_bar(ax: Axes, pixels: int, mpp: float) -> AnchoredOffsetbox:
    """The longest of 1, 2 or 5 times a power of ten that spans no more than a quarter of the picture."""
    length = max(n * 10**power for power in range(6) for n in (1, 2, 5) if n * 10**power <= max(1, pixels * mpp / 4))
    label = f"{length} µm" if length < 1000 else f"{length // 1000} mm"
    return AnchoredSizeBar(ax.transData, length / mpp, label, "lower left", 0.4, 0.4, 4, size_vertical=pixels / 200)


def top_tiles(slide: Slide, grid: Grid, evidence: np.ndarray, title: str) -> Image.Image:
    """Those with the most evidence, each under that and its corner in QuPath's pixels. Small ones are enlarged."""
    best = np.argsort(-evidence, kind="stable")[: min(TOP_TILES, np.isfinite(evidence).sum())]
    tiles = slide.read_all(grid.coords[best], slide.scale_by(grid.footprint / grid.size, grid.size, TOLERANCE))
    side, font = max(grid.size, LEAST_SIDE), ImageFont.truetype(findfont("DejaVu Sans"), 14)
    size = TOP_COLUMNS * (side + GAP) + GAP, LINE + ceil(len(best) / TOP_COLUMNS) * (LINE + side) + GAP
    pen = ImageDraw.Draw(sheet := Image.new("RGB", size, "white"))
    pen.text((GAP, GAP), title, "black", font)
    for number, (tile, row) in enumerate(zip(tiles, best, strict=True)):
        left, top = GAP + number % TOP_COLUMNS * (side + GAP), LINE + number // TOP_COLUMNS * (LINE + side)
        x, y = grid.coords[row] - slide.offset
        pen.text((left, top + GAP), f"{evidence[row]:.2f} at x {x}, y {y}", "black", font)
        sheet.paste(Image.fromarray(tile).resize((side, side), Image.Resampling.BICUBIC), (left, top + LINE))
    return sheet

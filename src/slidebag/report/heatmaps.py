"""Tile scores over their slide: as a picture, as the top tiles, and as GeoJSON for QuPath."""

from math import ceil
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from slidebag.slides.grid import Grid
from slidebag.slides.overview import read_overview
from slidebag.slides.slide import Slide

COLOURMAP = colormaps["viridis"]
OPACITY = 0.6
TOLERANCE = 0.01  # a tile keeps its footprint
TOP_TILES, TOP_COLUMNS = 8, 4


def heatmap(slide: Slide, coords: np.ndarray, footprint: int, scores: np.ndarray, side: int = 2048) -> Image.Image:
    """The whole slide, `side` to twice that many pixels long, with no margin. Overlapping tiles are averaged."""
    overview = read_overview(slide, max(slide.dimensions) / side)
    total, count = np.zeros((2, *overview.pixels.shape[:2]), np.float32)
    boxes = np.rint(np.hstack([coords, coords + footprint]) / overview.downsample).astype(int)
    for (x0, y0, x1, y1), score in zip(boxes.tolist(), scores.tolist(), strict=True):
        box = np.s_[y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)]
        total[box] += score
        count[box] += 1
    pixels, covered = overview.pixels, count > 0
    colours = COLOURMAP(total[covered] / count[covered], bytes=True)[:, :3]
    pixels[covered] = (1 - OPACITY) * pixels[covered] + OPACITY * colours
    return Image.fromarray(pixels)


def top_tiles(slide: Slide, grid: Grid, scores: np.ndarray) -> Image.Image:
    """The highest-scoring tiles, row by row."""
    best = grid.coords[np.argsort(-scores, kind="stable")[:TOP_TILES]]
    step = grid.size + 4
    sheet = Image.new(
        "RGB", (min(len(best), TOP_COLUMNS) * step - 4, ceil(len(best) / TOP_COLUMNS) * step - 4), "white"
    )
    for number, tile in enumerate(
        slide.read_all(best, slide.scale_by(grid.footprint / grid.size, grid.size, TOLERANCE))
    ):
        sheet.paste(Image.fromarray(tile), (number % TOP_COLUMNS * step, number // TOP_COLUMNS * step))
    return sheet


def geojson(grid: Grid, scores: np.ndarray, offset: tuple[int, int]) -> dict[str, Any]:
    """A tile object for each tile, best first. QuPath's origin is the corner of the scanned area, at `offset`."""
    order, features = np.argsort(-scores, kind="stable"), []
    colours = COLOURMAP(scores[order], bytes=True)[:, :3].tolist()
    for (x, y), score, colour in zip(
        (grid.coords[order] - offset).tolist(), scores[order].tolist(), colours, strict=True
    ):
        right, bottom = x + grid.footprint, y + grid.footprint
        geometry = {"type": "Polygon", "coordinates": [[[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]]}
        properties = {"objectType": "tile", "color": colour, "measurements": {"importance": round(score, 5)}}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return {"type": "FeatureCollection", "features": features}

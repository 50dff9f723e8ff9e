"""Tile scores on their slide: as a picture that lines up with it, and as GeoJSON for QuPath."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from slidebag.slides.grid import Grid
from slidebag.slides.overview import Overview

COLOURMAP = colormaps["viridis"]
OPACITY = 0.6


def painted(
    shape: tuple[int, ...], downsample: float, coords: np.ndarray, footprint: int, scores: np.ndarray
) -> np.ndarray:
    """(H, W): each pixel's mean over the tiles that cover it, or NaN where no scored tile does."""
    total, count = np.zeros((2, *shape), np.float32)
    scored = np.isfinite(scores)
    boxes = np.rint(np.hstack([coords, coords + footprint])[scored] / downsample).astype(int)
    for (x0, y0, x1, y1), score in zip(boxes.tolist(), scores[scored].tolist(), strict=True):
        box = np.s_[y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)]
        total[box] += score
        count[box] += 1
    return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)


def heatmap(overview: Overview, coords: np.ndarray, footprint: int, scores: np.ndarray) -> Image.Image:
    """The whole slide with no margin."""
    values = painted(overview.pixels.shape[:2], overview.downsample, coords, footprint, scores)
    colours = Image.fromarray((np.nan_to_num(values) * COLOURMAP.N).clip(0, 255).astype(np.uint8))
    colours.putpalette(COLOURMAP(np.arange(COLOURMAP.N), bytes=True)[:, :3].tobytes())
    opacity = Image.fromarray(~np.isnan(values) * np.uint8(255 * OPACITY))
    return Image.composite(colours.convert("RGB"), Image.fromarray(overview.pixels), opacity)


def geojson(grid: Grid, scores: np.ndarray, evidence: np.ndarray, offset: tuple[int, int]) -> dict[str, Any]:
    """A tile object for each tile, best first. QuPath's origin is the corner of the scanned area, at `offset`."""
    order, features = np.argsort(-scores, kind="stable"), []
    columns = grid.coords - offset, scores, evidence, COLOURMAP(scores, bytes=True)[:, :3]
    for (x, y), score, shown, colour in zip(*(column[order].tolist() for column in columns), strict=True):
        right, bottom = x + grid.footprint, y + grid.footprint
        geometry = {"type": "Polygon", "coordinates": [[[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]]}
        measured = {"importance": round(score, 5)} | ({} if np.isnan(shown) else {"evidence": round(shown, 5)})
        properties = {"objectType": "tile", "color": colour, "measurements": measured}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    return {"type": "FeatureCollection", "features": features}

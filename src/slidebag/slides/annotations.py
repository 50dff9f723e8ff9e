"""Outlines of tissue and of lesions, each as one shape in level-0 pixels."""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely

from slidebag.errors import SlidebagError, listing
from slidebag.slides.outline_classes import HOLES, Meaning, meaning
from slidebag.slides.outline_files import cut, read_regions


def read_outline(path: Path, offset: tuple[int, int] = (0, 0)) -> shapely.Geometry:
    """An outline of tissue: every class counts, but for the holes. `offset` is where QuPath's coordinates start."""
    shapes = defaultdict(list)
    for region in read_regions(path, offset):
        shapes[region.name.casefold() in HOLES].append(region.shape)
    return shapely.union_all(cut(shapes[False], shapes[True]))


def read_lesions(path: Path, offset: tuple[int, int] = (0, 0), label: str = "") -> shapely.Geometry:
    """What is unclassified, or named as a lesion or as the slide's own class, `label`, less the holes."""
    shapes, unknown = defaultdict(list), set()
    for region in read_regions(path, offset):
        found = meaning(region.name, region.within, label)
        shapes[found].append(region.shape)
        if found == Meaning.UNKNOWN:
            unknown.add(f"'{region.name}'")
    if unknown:
        names = listing(sorted(unknown))
        remedy = "Put 'Tumor' or 'Lesion' in the name of a class that is lesion, and end any other in *."
        if not shapes[Meaning.LESION]:
            raise SlidebagError(f"{path} names no lesion, but has {names}, which may be one. {remedy}")
        print(f"{path}: not counted as lesion: {names}. {remedy}", file=sys.stderr)
    return shapely.union_all(cut(shapes[Meaning.LESION], shapes[Meaning.HOLE]))


def touched(outline: shapely.Geometry, coords: np.ndarray, footprint: float) -> np.ndarray:
    """Which tiles hold some of the outline. Sharing only an edge does not count."""
    shapely.prepare(outline)
    low, high = coords + 0.5, coords + footprint - 0.5
    return shapely.intersects(outline, shapely.box(low[:, 0], low[:, 1], high[:, 0], high[:, 1]))


def rasterize(outline: shapely.Geometry, size: tuple[int, ...], downsample: float) -> np.ndarray:
    ys, xs = ((np.arange(length) + 0.5) * downsample for length in size)
    shapely.prepare(outline)
    return shapely.contains_xy(outline, xs[None, :], ys[:, None])

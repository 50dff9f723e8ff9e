"""A small picture of a whole slide, built block by block in bounded memory."""

from dataclasses import dataclass
from math import ceil, floor, log2

import numpy as np

from slidebag.errors import SlidebagError
from slidebag.slides.slide import Slide

MOST_PIXELS = 16_000_000
PIECE = 1024


@dataclass(frozen=True)
class Overview:
    pixels: np.ndarray  # (H, W, 3) uint8
    downsample: float
    damaged: np.ndarray  # (H, W), true where the slide could not be decoded


def read_overview(slide: Slide, downsample: float) -> Overview:
    """At the power of two at or below `downsample`, or coarser if that would be too large."""
    width, height = slide.dimensions
    least = ceil(log2(width * height / MOST_PIXELS) / 2)
    factor = 2 ** max(0, floor(log2(downsample) + 1e-9), least)
    shape = ceil(height / factor), ceil(width / factor)
    overview = Overview(np.empty((*shape, 3), np.uint8), factor, np.zeros(shape, bool))
    side = min(PIECE, 2 ** ceil(log2(max(shape))))
    for top in range(0, shape[0], side):
        for left in range(0, shape[1], side):
            _fill(slide, overview, left, top, side)
    if overview.damaged.all():
        raise SlidebagError(f"{slide.path} is damaged: none of it can be decoded. Copy the slide again.")
    return overview


def _fill(slide: Slide, overview: Overview, left: int, top: int, side: int) -> None:
    """A piece that does not decode is halved until the damage is pinned down."""
    region = np.s_[top : top + side, left : left + side]
    height, width = overview.damaged[region].shape
    if not (height and width):
        return
    corner = np.array([[left, top]]) * overview.downsample
    pixels, intact = slide.read(corner, slide.scale_by(overview.downsample, side, tolerance=0.001))
    overview.pixels[region] = pixels[0, :height, :width]
    if not intact[0]:
        if side <= 16:
            overview.damaged[region] = True
            return
        half = side // 2
        for down, across in np.ndindex(2, 2):
            _fill(slide, overview, left + across * half, top + down * half, half)

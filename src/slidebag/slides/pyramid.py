"""Opening a file as levels, each with its true downsample and the fastest source that gives the right pixels."""

import logging
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

import openslide
import tifffile

from slidebag.errors import SlidebagError
from slidebag.naming.slide_files import converter_advice
from slidebag.slides.scenes import refuse_further_pages
from slidebag.slides.sources import MendedSource, OpenSlideSource, Source, direct_source
from slidebag.slides.tiffs import read_tiff, refuse_truncated

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters about a damaged file is raised below

PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff", "philips")  # their levels are TIFF pages of tiles that do not overlap
# QuPath crops to the bounds that its own OpenSlide, 4.0.0, reports. Later ones report them for sparse TIFFs too.
CROPPED_BY_QUPATH = ("mirax", "leica")
DAMAGE = (openslide.OpenSlideError, ValueError, LookupError, TypeError, ArithmeticError, ElementTree.ParseError)
Size = tuple[int, int]


@dataclass(frozen=True)
class Level:
    size: Size
    downsample: float
    source: Source


@dataclass(frozen=True)
class Pyramid:
    levels: list[Level]
    mpp: tuple[float, float] | None
    offset: tuple[int, int] = (0, 0)  # where QuPath puts its origin


def open_pyramid(path: Path, resources: ExitStack) -> Pyramid:
    try:
        file = resources.enter_context(path.open("rb"))
    except OSError as error:
        raise SlidebagError(f"{path} cannot be opened: {error.strerror}. Check the path.") from error
    if advice := converter_advice(path):  # first, since a .vsi file would open as the small TIFF that it starts with
        raise SlidebagError(advice)
    try:
        vendor = openslide.OpenSlide.detect_format(path)
        tiff = _as_tiff(path, resources) if vendor in (None, *PLAIN_TIFF_VENDORS) else None
        if tiff and (tiff.is_ome or vendor is None):
            return _from_tiff(path, file, tiff)
        try:
            slide = resources.enter_context(openslide.OpenSlide(path))
        except openslide.OpenSlideError as error:
            if tiff and vendor == "generic-tiff" and "compression" in str(error):  # tifffile has more codecs
                return _from_tiff(path, file, tiff)
            raise
        return _from_openslide(path, file, tiff, slide)
    except DAMAGE as error:
        raise SlidebagError(
            f"{path} is not a readable slide ({str(error).rstrip('.')}). Copy it again if it is damaged, or convert "
            "it to a format that OpenSlide reads or to OME-TIFF."
        ) from error


def _as_tiff(path: Path, resources: ExitStack) -> tifffile.TiffFile | None:
    try:
        return resources.enter_context(tifffile.TiffFile(path))
    except tifffile.TiffFileError, struct.error:
        return None


def _from_openslide(path: Path, file: BinaryIO, tiff: tifffile.TiffFile | None, slide: openslide.OpenSlide) -> Pyramid:
    properties = slide.properties
    vendor = properties[openslide.PROPERTY_NAME_VENDOR]
    pages = [page.aspage() for page in tiff.pages] if tiff else []
    if vendor == "generic-tiff":
        refuse_further_pages(path, pages)
    pages = [page for page in pages if page.is_tiled and (vendor == "aperio" or page is pages[0] or page.is_reduced)]
    pages.sort(key=lambda page: -page.imagewidth)
    refuse_truncated(path, pages)
    gaps = _aperio_gaps(pages) if vendor == "aperio" else {}
    philips = vendor == "philips"  # OpenSlide has removed its padding
    levels: list[Level] = []
    for number, size in enumerate(slide.level_dimensions):
        matches = pages[number : number + 1] if philips else [p for p in pages if (p.imagewidth, p.imagelength) == size]
        fast, general = direct_source(file, matches[0]) if matches else None, OpenSlideSource(path, slide, number)
        source: Source = MendedSource(fast, general, gaps[size]) if fast and gaps.get(size) else fast or general
        reported = slide.level_downsamples[number]
        downsample = reported if philips else _true_downsample(levels, size, source.block, reported)
        levels.append(Level(size, downsample, source))
    x, y = (properties.get(f"openslide.mpp-{axis}") for axis in "xy")
    left, top = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    offset = (left, top) if vendor in CROPPED_BY_QUPATH else (0, 0)
    return Pyramid(levels, (float(x), float(y or x)) if x else None, offset)


def _aperio_gaps(pages: list[tifffile.TiffPage]) -> dict[Size, set[int]]:
    """By reduced level, the tiles that OpenSlide redraws: the empty ones, and those above a gap in the finer level."""

    def empty(page: tifffile.TiffPage) -> set[int]:
        return set() if all(page.databytecounts) else {n for n, count in enumerate(page.databytecounts) if not count}

    def grid(page: tifffile.TiffPage) -> Size:
        return ceil(page.imagewidth / page.tilewidth), ceil(page.imagelength / page.tilelength)

    gaps, below = {}, empty(pages[0]) if pages else set()
    for finer, page in pairwise(pages):
        across, down = (max(1, int(many / few + 0.5)) for many, few in zip(grid(finer), grid(page), strict=True))
        places = (divmod(index, grid(finer)[0]) for index in below)
        below = empty(page) | {row // down * grid(page)[0] + column // across for row, column in places}
        gaps[page.imagewidth, page.imagelength] = below
    return gaps


def _from_tiff(path: Path, file: BinaryIO, tiff: tifffile.TiffFile) -> Pyramid:
    stored, mpp = read_tiff(path, file, tiff)
    levels: list[Level] = []
    for size, source in stored:
        levels.append(Level(size, _true_downsample(levels, size, source.block, stored[0][0][0] / size[0]), source))
    return Pyramid(levels, mpp)


def _true_downsample(finer: list[Level], size: Size, block: Size, reported: float) -> float:
    """The whole factor that made this level. A ratio of sizes misses it when sizes were rounded, or fitted to tiles."""
    if not finer:
        return 1.0
    base, previous = finer[0].size, finer[-1].downsample

    def rounded(factor: float) -> bool:
        return all(abs(full / factor - side) < 1.5 for full, side in zip(base, size, strict=True))

    def padded(factor: float) -> bool:
        return all(
            ceil(full / factor / tile) * tile == side for full, side, tile in zip(base, size, block, strict=True)
        )

    def cut(factor: float) -> bool:
        return all(
            abs(full / factor - side) < (1.5 if side % tile else tile)
            for full, side, tile in zip(base, size, block, strict=True)
        )

    last_step = previous / finer[-2].downsample if len(finer) > 1 else 2
    steps = [previous * step for step in (last_step, 2, 4, 8)]
    fitting = [
        *filter(rounded, steps),
        *filter(padded, steps),
        *filter(rounded, [round(reported)]),
        *filter(cut, steps),
    ]
    return float(fitting[0]) if fitting else reported

"""Opening a file as levels, each with its true downsample and the fastest source that gives the right pixels."""

import logging
import struct
from contextlib import ExitStack
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

import openslide
import tifffile

from slidebag.errors import SlidebagError
from slidebag.slides.sources import JpegSource, OpenSlideSource, Source, TiffSource, direct_source, is_rgb

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters about a damaged file is raised below

PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff", "philips")  # their levels are TIFF pages of tiles that do not overlap
MICRONS = {"µm": 1.0, "um": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4}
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
    offset: tuple[int, int] = (0, 0)  # of the scanned area, which is where QuPath puts its origin


def open_pyramid(path: Path, resources: ExitStack) -> Pyramid:
    try:
        file = resources.enter_context(path.open("rb"))
    except OSError as error:
        raise SlidebagError(f"{path} cannot be opened: {error.strerror}. Check the path.") from error
    try:
        vendor = openslide.OpenSlide.detect_format(path)
        tiff = _as_tiff(path, resources) if vendor in (None, *PLAIN_TIFF_VENDORS) else None
        if tiff and (tiff.is_ome or vendor is None):
            return _from_tiff(path, file, tiff)
        return _from_openslide(path, file, tiff, resources.enter_context(openslide.OpenSlide(path)))
    except (openslide.OpenSlideError, ValueError, IndexError, ElementTree.ParseError) as error:
        raise SlidebagError(
            f"{path} is not a readable slide ({str(error).rstrip('.')}). Copy it again if it is damaged, or convert "
            "it to a format that OpenSlide reads or to OME-TIFF."
        ) from error


def _as_tiff(path: Path, resources: ExitStack) -> tifffile.TiffFile | None:
    try:
        return resources.enter_context(tifffile.TiffFile(path))
    except (tifffile.TiffFileError, struct.error):
        return None


def _from_openslide(path: Path, file: BinaryIO, tiff: tifffile.TiffFile | None, slide: openslide.OpenSlide) -> Pyramid:
    properties = slide.properties
    levels: list[Level] = []
    pages = [page.aspage() for page in tiff.pages] if tiff else []
    pages = sorted((page for page in pages if page.is_tiled), key=lambda page: -page.imagewidth)
    _refuse_truncated(path, pages)
    philips = properties[openslide.PROPERTY_NAME_VENDOR] == "philips"  # OpenSlide has removed its padding
    for number, size in enumerate(slide.level_dimensions):
        matches = pages[number : number + 1] if philips else [p for p in pages if (p.imagewidth, p.imagelength) == size]
        fast = direct_source(file, matches[0]) if matches else None
        source = fast or OpenSlideSource(path, slide, number)
        reported = slide.level_downsamples[number]
        downsample = reported if philips else _true_downsample(levels, size, source.block, reported)
        levels.append(Level(size, downsample, source))
    x, y = (properties.get(f"openslide.mpp-{axis}") for axis in "xy")
    left, top = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    return Pyramid(levels, (float(x), float(y or x)) if x else None, (left, top))


def _from_tiff(path: Path, file: BinaryIO, tiff: tifffile.TiffFile) -> Pyramid:
    series = max(tiff.series, key=lambda each: each.size, default=None)
    if series is None:
        raise ValueError("it holds no image")
    pages = [level.keyframe for level in series.levels]
    if series.axes != "YXS" or not all(map(is_rgb, pages)):
        raise SlidebagError(
            f"{path} is not one interleaved 8-bit RGB image (its axes are {series.axes}, of {series.dtype}). "
            "Export the brightfield image as RGB."
        )
    _refuse_truncated(path, pages)
    levels: list[Level] = []
    for page in pages:
        size, source = (page.imagewidth, page.imagelength), JpegSource.of(file, page) or TiffSource(file, page)
        levels.append(Level(size, _true_downsample(levels, size, source.block, pages[0].imagewidth / size[0]), source))
    return Pyramid(levels, _ome_mpp(tiff.ome_metadata, levels[0].size) if tiff.ome_metadata else None)


def _ome_mpp(xml: str, size: Size) -> tuple[float, float] | None:
    for pixels in ElementTree.fromstring(xml).iterfind(".//{*}Pixels"):
        x, y = (
            float(pixels.get(f"PhysicalSize{axis}", 0)) * MICRONS.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
            for axis in "XY"
        )
        if x and pixels.get("SizeX") == str(size[0]):
            return x, y or x
    return None


def _refuse_truncated(path: Path, pages: list[tifffile.TiffPage]) -> None:
    ends = (
        offset + count for page in pages for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False)
    )
    if max(ends, default=0) > path.stat().st_size:
        raise SlidebagError(f"{path} is truncated: its tiles run past the end of the file. Copy or download it again.")


def _true_downsample(finer: list[Level], size: Size, block: Size, reported: float) -> float:
    """The whole factor that made this level. A ratio of sizes misses it when sizes were rounded or padded to tiles."""
    if not finer:
        return 1.0
    base, previous = finer[0].size, finer[-1].downsample

    def rounded(factor: float) -> bool:
        return all(abs(full / factor - side) < 1.5 for full, side in zip(base, size, strict=True))

    def padded(factor: float) -> bool:
        return all(
            ceil(full / factor / tile) * tile == side for full, side, tile in zip(base, size, block, strict=True)
        )

    last_step = previous / finer[-2].downsample if len(finer) > 1 else 2
    steps = [previous * step for step in (last_step, 2, 4, 8)]
    fitting = [*filter(rounded, steps), *filter(padded, steps), *filter(rounded, [round(reported)])]
    return float(fitting[0]) if fitting else reported

"""The TIFFs that OpenSlide reads wrongly or not at all: OME-TIFF, strips, and codecs that it lacks."""

import re
from collections.abc import Sequence
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, RESUNIT, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from slidebag.errors import SlidebagError
from slidebag.slides import ome
from slidebag.slides.scenes import Picture, refuse_further_pages, refuse_scenes
from slidebag.slides.sources import JpegSource, PlanesSource, Source, TiffSource, Undecodable

MICRONS = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 10_000, RESUNIT.MILLIMETER: 1000, RESUNIT.MICROMETER: 1}
# These give back the samples as they were stored, so YCbCr would pass for RGB.
RAW_CODECS = (
    COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PACKBITS,
    COMPRESSION.ZSTD,
)  # fmt: skip
LIT, LEAST_LIT = 100, 0.05  # light through glass or tissue reaches this level in all three colours, in this share
Size = tuple[int, int]
Resolution = tuple[float, float] | None


def read_tiff(path: Path, file: BinaryIO, tiff: TiffFile) -> tuple[list[tuple[Size, Source]], Resolution]:
    """Each level's size and source, and the µm per pixel."""
    series = max(tiff.series, key=lambda each: each.size, default=None)
    if series is None:
        raise ValueError("it holds no image")
    root = ElementTree.fromstring(tiff.ome_metadata or "<OME/>")
    pixels = ome.pixels_of(root, series)
    levels = [_level(path, file, level, pixels) for level in series.levels]
    if series.axes == "CYX" and (ome.is_fluorescence(pixels) or _is_dark(*levels[-1])):
        raise SlidebagError(f"{path} holds three channels of fluorescence. Only brightfield slides can be used.")
    if tiff.is_ome:
        pictures = [_picture(root, each, number) for number, each in enumerate(tiff.series, 1)]
        main = pictures.pop([each is series for each in tiff.series].index(True))
        refuse_scenes(path, main, pictures)
    else:
        pages = [page.aspage() for page in tiff.pages]
        refuse_further_pages(path, sorted(pages, key=lambda page: -page.size))
    return levels, ome.resolution(pixels) or _tagged_resolution(tiff, series.keyframe)


def refuse_truncated(path: Path, pages: Sequence[TiffPage | TiffFrame]) -> None:
    ends = (
        offset + count for page in pages for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False)
    )
    if max(ends, default=0) > path.stat().st_size:
        raise SlidebagError(f"{path} is truncated: its tiles run past the end of the file. Copy or download it again.")


def _level(path: Path, file: BinaryIO, level: TiffPageSeries, pixels: ElementTree.Element) -> tuple[Size, Source]:
    page, pages = level.keyframe, [each for each in level.pages if each is not None]
    if len(pages) < len(level.pages) or any(each.parent is not level.parent for each in pages):
        raise SlidebagError(f"{path} has some of its pixels in other files, or lacks them. Export it as a single file.")
    refuse_truncated(path, pages)
    size = page.imagewidth, page.imagelength
    colour = page.photometric == PHOTOMETRIC.RGB or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression not in RAW_CODECS
    )
    if page.dtype == np.uint8:
        if colour and level.axes == "YXS" and page.samplesperpixel in (3, 4):
            return size, JpegSource.of(file, page) or TiffSource(file, page)
        if page.photometric == PHOTOMETRIC.RGB and level.axes == "SYX" and page.samplesperpixel in (3, 4):
            return size, PlanesSource([TiffSource(file, page, plane) for plane in range(page.samplesperpixel)])
        if page.photometric == PHOTOMETRIC.MINISBLACK and level.axes == "CYX" and len(pages) == 3:
            return size, PlanesSource([TiffSource(file, pages[channel]) for channel in ome.colour_order(pixels)])
    raise SlidebagError(
        f"{path} is not one 8-bit RGB image (its axes are {level.axes}, of shape {level.shape} and type {level.dtype}"
        "). Only brightfield slides can be used: export one focal plane as RGB."
    )


def _is_dark(size: Size, source: Source) -> bool:
    """Three unnamed channels are brightfield only if light shows in one of a spread of blocks."""
    columns, rows = (
        np.unique(np.linspace(0, ceil(side / block) - 1, 7).round().astype(int)).tolist()
        for side, block in zip(size, source.block, strict=True)
    )
    for column in columns:
        for row in rows:
            with suppress(Undecodable):
                block = source.decode(column, row, 1)
                if block is not None and (block.min(axis=2) >= LIT).mean() >= LEAST_LIT:
                    return False
    return True


def _picture(root: ElementTree.Element, series: TiffPageSeries, number: int) -> Picture:
    mpp = ome.resolution(ome.pixels_of(root, series))
    return Picture(series.name or f"image {number}", series.keyframe, mpp[0] if mpp else None, series.is_pyramidal)


def _tagged_resolution(tiff: TiffFile, page: TiffPage) -> Resolution:
    """From Aperio's description, or from the resolution tags, whose unit ImageJ keeps in its own description."""
    if page.description.startswith("Aperio") and (stated := re.search(r"\|\s*MPP = (\d*[.,]?\d+)", page.description)):
        mpp = float(stated[1].replace(",", "."))
        return mpp, mpp
    imagej = str((tiff.imagej_metadata or {}).get("unit")).replace("\\u00B5", "µ")
    unit = ome.MICRONS.get(imagej) or MICRONS.get(RESUNIT(page.resolutionunit))
    x, y = page.resolution
    return (unit / x, unit / y) if unit and x and y and "XResolution" in page.tags else None

"""A pyramid level as a grid of blocks that decode one at a time: straight from the TIFF, or through OpenSlide."""

import os
import threading
from math import ceil
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
import openslide
import simplejpeg
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFrame, TiffPage

WHITE = 255
START_OF_IMAGE = b"\xff\xd8"
ADOBE_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"  # tells libjpeg that the samples are not YCbCr


class Undecodable(Exception):
    """A stored tile is damaged."""


class Source(Protocol):
    block: tuple[int, int]  # width and height, in the level's pixels

    def decode(self, column: int, row: int, shrink: int) -> np.ndarray | None:
        """A block as (h, w, 3) uint8, `shrink` times smaller. None where nothing was scanned."""


class TiffSource:
    """The stored tiles or strips of a TIFF page, in any codec that tifffile decodes."""

    def __init__(self, file: BinaryIO, page: TiffPage | TiffFrame, plane: int = 0) -> None:
        assert page.keyframe is not None
        self.file, self.page = file, page.keyframe
        self.offsets, self.counts = page.dataoffsets, page.databytecounts
        width, height = self.page.imagewidth, self.page.imagelength
        tiled = self.page.is_tiled
        self.block = (self.page.tilewidth, self.page.tilelength) if tiled else (width, self.page.rowsperstrip)
        self.columns, self.rows = ceil(width / self.block[0]), ceil(height / self.block[1])
        self.first = plane * self.columns * self.rows

    def stored(self, index: int) -> bytes:
        return os.pread(self.file.fileno(), self.counts[index], self.offsets[index])

    def decode(self, column: int, row: int, shrink: int) -> np.ndarray | None:
        if column >= self.columns or row >= self.rows:  # a Philips level can stop short of the size that it stands for
            return None
        index = self.first + row * self.columns + column
        try:
            return self._pixels(self.stored(index), index, shrink) if self.counts[index] else None
        except (ValueError, RuntimeError, IndexError) as error:
            raise Undecodable(str(error)) from error

    def _pixels(self, data: bytes, index: int, shrink: int) -> np.ndarray:
        decoded = self.page.decode(data, index, jpegtables=self.page.jpegtables)[0]
        assert decoded is not None
        pixels = decoded[0]
        if pixels.shape[2] == 1:
            return _shrunk(Image.fromarray(pixels[..., 0]), shrink)
        return _shrunk(Image.fromarray(_on_white(pixels, self.page.extrasamples)), shrink)


class PlanesSource:
    """Red, green, blue and perhaps alpha, each stored apart: as the planes of one page, or on a page each."""

    def __init__(self, planes: list[TiffSource]) -> None:
        self.planes, self.block = planes, planes[0].block

    def decode(self, column: int, row: int, shrink: int) -> np.ndarray | None:
        planes = [plane.decode(column, row, 1) for plane in self.planes]
        stored = [plane for plane in planes if plane is not None]
        if not stored:
            return None
        if len(stored) < len(planes):
            raise Undecodable("a tile lacks one of its colours")
        return _shrunk(Image.fromarray(_on_white(np.dstack(stored), self.planes[0].page.extrasamples)), shrink)


class JpegSource(TiffSource):
    """JPEG tiles, each decoded by one call to libjpeg-turbo, which can shrink by 2, 4 or 8 as it goes."""

    def __init__(self, file: BinaryIO, page: TiffPage) -> None:
        super().__init__(file, page)
        self.stored_as = "RGB" if page.photometric == PHOTOMETRIC.RGB else "YCbCr"
        self.header = START_OF_IMAGE + ADOBE_RGB * (self.stored_as == "RGB") + (page.jpegtables or b"")[2:-2]

    @classmethod
    def of(cls, file: BinaryIO, page: TiffPage) -> JpegSource | None:
        """None unless libjpeg would read these tiles in the colour space that OpenSlide takes from the TIFF's tags."""
        if page.compression != COMPRESSION.JPEG or not page.is_tiled or not is_rgb(page):
            return None
        source = cls(file, page)
        try:
            sample = source.header + source.stored(int(np.argmax(page.databytecounts)))[2:]
            height, width, space, _ = simplejpeg.decode_jpeg_header(sample)
        except ValueError, KeyError:
            return None
        return source if (width, height) == source.block and space == source.stored_as else None

    def _pixels(self, data: bytes, index: int, shrink: int) -> np.ndarray:
        inside = min(shrink, 8)
        width, height = (side // inside for side in self.block)
        pixels = simplejpeg.decode_jpeg(self.header + data[2:], min_width=width, min_height=height, min_factor=inside)
        if pixels.shape[:2] != (height, width):
            raise ValueError("a stored tile has the wrong size")
        return pixels if inside == shrink else _shrunk(Image.fromarray(pixels), shrink // inside)


class OpenSlideSource:
    """Any level that OpenSlide reads, composited on white."""

    def __init__(self, path: Path, handle: openslide.OpenSlide, level: int) -> None:
        self.path, self.handle, self.level = path, handle, level
        self.downsample = handle.level_downsamples[level]
        self._lock = threading.Lock()
        stored = [
            int(handle.properties.get(f"openslide.level[{level}].tile-{side}", 0)) for side in ("width", "height")
        ]
        self.block = (stored[0], stored[1]) if all(128 <= side <= 2048 for side in stored) else (512, 512)

    def decode(self, column: int, row: int, shrink: int) -> np.ndarray | None:
        origin = round(column * self.block[0] * self.downsample), round(row * self.block[1] * self.downsample)
        try:
            return _shrunk(self.handle.read_region(origin, self.level, self.block), shrink)
        except openslide.OpenSlideError:
            pass
        # One error spoils a handle for every later read, so only a fresh one can tell whether this block is at fault.
        with self._lock:
            handle = openslide.OpenSlide(self.path)
            try:
                image = handle.read_region(origin, self.level, self.block)
            except openslide.OpenSlideError as error:
                raise Undecodable(str(error)) from error
            self.handle = handle
        return _shrunk(image, shrink)


class MendedSource:
    """An Aperio level with gaps. OpenSlide draws those tiles from the next finer level; the rest are read directly."""

    def __init__(self, direct: TiffSource, mender: OpenSlideSource, gaps: set[int]) -> None:
        self.direct, self.mender, self.gaps = direct, mender, gaps
        self.block = mender.block = direct.block

    def decode(self, column: int, row: int, shrink: int) -> np.ndarray | None:
        source = self.mender if row * self.direct.columns + column in self.gaps else self.direct
        return source.decode(column, row, shrink)


def direct_source(file: BinaryIO, page: TiffPage) -> TiffSource | None:
    """A source that gives OpenSlide's pixels without going through it, if this page has one."""
    if page.compression == COMPRESSION.APERIO_JP2000_RGB and is_rgb(page):
        return TiffSource(file, page)
    # OpenSlide's libtiff takes uncompressed tiles for damaged unless they are a whole number of KiB.
    plain = page.compression == COMPRESSION.NONE and page.photometric == PHOTOMETRIC.RGB
    if plain and is_rgb(page) and 3 * page.tilewidth * page.tilelength % 1024:
        return TiffSource(file, page)
    return JpegSource.of(file, page)


def is_rgb(page: TiffPage) -> bool:
    colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    return colour and page.dtype == np.uint8 and page.axes == "YXS" and page.samplesperpixel == 3


def _on_white(pixels: np.ndarray, extra: tuple[int, ...]) -> np.ndarray:
    """The colours alone. Only a fourth sample that is declared as alpha is taken for it."""
    if pixels.shape[2] == 3 or not extra or extra[0] == EXTRASAMPLE.UNSPECIFIED:
        return pixels[..., :3]
    colour, alpha = pixels[..., :3].astype(np.uint16), pixels[..., 3:4]
    if extra[0] == EXTRASAMPLE.UNASSALPHA:
        colour = (colour * alpha + WHITE // 2) // WHITE
    return np.minimum(colour + (WHITE - alpha), WHITE).astype(np.uint8)


def _shrunk(image: Image.Image, shrink: int) -> np.ndarray:
    if image.mode == "RGBA":
        image, transparent = Image.new("RGB", image.size, (WHITE,) * 3), image
        image.paste(transparent, mask=transparent)
    return np.asarray(image.reduce(shrink) if shrink > 1 else image)

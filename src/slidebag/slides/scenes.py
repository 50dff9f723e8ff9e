"""Telling a file's further scans, whose tissue would be lost, from its labels, photographs and reduced copies."""

import re
from dataclasses import dataclass
from pathlib import Path

from tifffile import TiffPage

from slidebag.errors import SlidebagError, listing

PHOTOGRAPH = re.compile(r"(?<![a-z])(label|macro|overview|thumbnail|preview)( mask)?( image)?\W*$", re.IGNORECASE)
PHOTOGRAPH_COARSER = 8  # times the scan's µm per pixel
LARGEST_LABEL = 2048  # pixels a side, for a picture that has neither a name nor a resolution


@dataclass(frozen=True)
class Picture:
    name: str
    page: TiffPage
    mpp: float | None = None
    has_levels: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return self.page.imagewidth, self.page.imagelength


def refuse_scenes(path: Path, main: Picture, others: list[Picture]) -> None:
    if scenes := [each for each in others if not _is_photograph(each, main) and not _is_copy(each, main)]:
        named = listing(f"'{each.name}' ({each.size[0]} × {each.size[1]})" for each in (main, *scenes))
        raise SlidebagError(
            f"{path} holds {len(scenes) + 1} scenes: {named}. Save each as a slide of its own, with QuPath or "
            "`bfconvert -series`, so that none is left out."
        )


def refuse_further_pages(path: Path, pages: list[TiffPage]) -> None:
    """A plain TIFF's resolution tags are no guide here, since writers repeat them on every page."""
    pictures = [
        Picture(_page_name(page, number), page)
        for number, page in enumerate(pages)
        if not number or (page.samplesperpixel >= 3 and not page.is_reduced)
    ]
    if pictures:
        refuse_scenes(path, pictures[0], pictures[1:])


def _page_name(page: TiffPage, number: int) -> str:
    photograph = PHOTOGRAPH.search(f"{page.description} {page.tags.valueof('PageName', '')}")
    return photograph[0] if photograph else f"page {number + 1}"


def _is_photograph(other: Picture, main: Picture) -> bool:
    if PHOTOGRAPH.search(other.name):
        return True
    if main.mpp and other.mpp:
        return other.mpp >= PHOTOGRAPH_COARSER * main.mpp
    if other.has_levels or other.size == main.size:
        return False
    small = max(other.size) <= LARGEST_LABEL and 16 * other.page.size <= main.page.size
    return bool(main.mpp) or small or (main.page.is_tiled and not other.page.is_tiled)


def _is_copy(other: Picture, main: Picture) -> bool:
    """Whether it is the main picture made smaller, give or take rounding, or padding to whole tiles."""
    if main.mpp and other.mpp and other.mpp < 1.2 * main.mpp:
        return False
    tiles = other.page.tilewidth, other.page.tilelength
    ratio = max(main.size) / max(other.size)
    return ratio > 1.2 and any(
        all(
            -1.5 < side - full / factor < (tile if tile and not side % tile else 1.5)
            for full, side, tile in zip(main.size, other.size, tiles, strict=True)
        )
        for factor in (ratio, *(2**power for power in range(1, 12)))
    )

"""Telling tissue from glass, ink and unscanned area, in an overview.

The thresholds are fixed and relative to the slide's own glass. A threshold fitted to the histogram (Otsu's) would
drop pale tissue that lies beside dark.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
from PIL import Image

from slidebag.slides.cells import CELL, STRIP, around, cell_sums, spread
from slidebag.slides.glass import TINT, glass_colour
from slidebag.slides.ink import find_marks, has_pen_colour, is_pink
from slidebag.slides.texture import GRAINY, SMOOTH, find_grain

SHADE = 0.05  # the least darkness of tissue that has no colour, as a share of the glass's brightness
FAT = 215  # a cell of fat is no darker
BLACK = 30  # no brighter than this, a pixel has no colour: it is unscanned area, or a nucleus or silver
# Of a neighbourhood about the size of a tile, dust covers less than SPARSE, and a piece of tissue more than SOLID.
SPARSE, SOLID = 0.15 * CELL**2, 0.5 * CELL**2

# Kinds of pixel, as bits: a colour that pens seldom have, one that they often have, and darkness without colour.
STAIN, PEN, GREY = KINDS = np.array([1, 2, 4], np.uint8)


@dataclass(frozen=True)
class Masks:
    """(H, W) each."""

    tissue: np.ndarray
    stained: np.ndarray  # the tissue, and what else is dark and is not ink
    ink: np.ndarray


def find_tissue(pixels: np.ndarray, cytology: bool) -> Masks:
    """(H, W, 3) uint8. Tissue is coloured, or dark and grainy, and lies under no mark."""
    kinds, brightness, colours, counts = _describe(pixels, cytology)
    grain, lines = find_grain(brightness)
    marks = find_marks(colours, grain, cytology)
    stain, pen, grey = counts * ~marks
    # Darkness alone may be a shadow, so it counts only in and beside a stretch of grain.
    cores = around((grain >= GRAINY) & ~lines & ~spread(marks, steps=2), 2) > 0.6
    textured = ~marks & ~lines & (grain >= SMOOTH / 2)
    grainy = spread(cores, textured, 8)
    dense = grainy & (around(stain + (pen + grey) * grainy, 2) >= SPARSE)
    dark = colours.min(axis=0) < FAT
    if _is_eosin_stained(colours, stain, pen * dense, grey * dense):
        # Eosin colours all tissue. So the rest is dust, fat or margin ink, unless it is solid, as dense nuclei are.
        clear = ~spread(marks, steps=6)
        doubtful = pen * (grainy | clear) + grey * (grainy & clear & dark & (grain >= GRAINY))
        solid = spread(around(doubtful, 2) >= SOLID, dense | (pen > 0), 2)
        tissue = ~marks * STAIN | solid * (PEN | GREY)
    else:
        tissue = ~marks * (STAIN | PEN) | dense * GREY
    # Whatever is solid, dark and no shadow counts as stained, so that tissue that was missed shows in the record.
    stained = tissue | (textured & (around((pen + grey) * dark, 2) >= SOLID)) * (PEN | GREY)
    wanted = tissue, stained, marks * (STAIN | PEN)
    return Masks(*(_select(kinds, each)[: pixels.shape[0], : pixels.shape[1]] for each in wanted))


def _describe(pixels: np.ndarray, cytology: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's kind and brightness, and each cell's colour and count of each kind, with the glass made white."""
    table = np.minimum(np.arange(256) * 255 / glass_colour(pixels)[:, None], 255).round().astype(int).ravel().tolist()
    rows, columns = (ceil(side / CELL) for side in pixels.shape[:2])
    kinds, brightness = (np.empty((rows * CELL, columns * CELL), np.uint8) for _ in range(2))
    colours, counts = np.empty((2, 3, rows, columns), np.uint8)
    for top in range(0, len(pixels), STRIP):
        part, cells = np.s_[top : top + STRIP], np.s_[:, top // CELL : (top + STRIP) // CELL]
        whole = np.pad(pixels[part], [(0, -side % CELL) for side in pixels[part].shape[:2]] + [(0, 0)], "reflect")
        image = Image.fromarray(whole).point(table)
        planes = np.array([np.asarray(plane) for plane in image.split()])
        kinds[part], brightness[part] = _kinds(planes, cytology), image.convert("L")
        colours[cells] = cell_sums(planes) // CELL**2
        counts[cells] = cell_sums(kinds[part] == KINDS[:, None, None])
    return kinds, brightness, colours, counts


def _kinds(planes: np.ndarray, cytology: bool) -> np.ndarray:
    high, low = planes.max(axis=0), planes.min(axis=0)
    lit = high > BLACK
    pen = has_pen_colour(planes, cytology) & lit
    stain = (high - low > int(TINT * 255)) & lit & ~pen
    return stain * STAIN | pen * PEN | ((low < int((1 - SHADE) * 255)) & ~stain & ~pen) * GREY


def _is_eosin_stained(colours: np.ndarray, stain: np.ndarray, pen: np.ndarray, grey: np.ndarray) -> bool:
    """Whether the section is mostly pink, with next to none of a trichrome's blue or green."""
    area = (stain + pen + grey).sum()
    return bool((stain * is_pink(colours)).sum() > area / 2 and pen.sum() < area / 10)


def _select(kinds: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The pixels that are of a kind that their cell wants."""
    rows = kinds.reshape(len(wanted), CELL, -1) & wanted.repeat(CELL, axis=1)[:, None]
    return np.greater(rows, 0, out=rows.view(bool)).reshape(kinds.shape)

"""Finding what is on a slide but is no section: pen, the edges of the coverslip, and shadows.

No colour proves ink, since some stain has it too. But a section is grainy, and what lies on the coverslip is out of
focus and smooth.
"""

import numpy as np

from slidebag.slides.cells import around, spread
from slidebag.slides.glass import TINT
from slidebag.slides.texture import GRAINY, SMOOTH

# A cell's darkest channel is above BARE on glass, above PALE in a faint counterstain, and below OPAQUE in thick ink.
BARE, PALE, OPAQUE = 247, 190, 70
DARK = 135  # no channel of black ink, or of ink over tissue, is brighter
FAINT = 205  # no channel is darker in the last trace of a stroke
VIVID = 40  # the least difference between the channels of coloured ink
REACH = 32  # in cells: the width of a stroke, 1 mm with the default tiles


def has_pen_colour(planes: np.ndarray, cytology: bool) -> np.ndarray:
    """Colours that pens have and H&E seldom has, in (3, H, W) planes in which glass is white."""
    red, green, blue = planes.astype(np.int16)
    high = planes.max(axis=0)
    chroma = high - planes.min(axis=0)
    pen = (high < 110) & (chroma < (high + 46) // 7)  # black or grey
    if not cytology:  # Papanicolaou stains are themselves green and blue
        green_red, blue_green, blue_red = green - red, blue - green, blue - red
        pen |= (high < 105) & (chroma < 42) & (blue_red < 8) & (blue_green > -8)  # black over tissue
        pen |= (green_red > 10) & (blue_green < 8)  # green
        pen |= (high < DARK) & (green_red > -8) & (blue_green < 30)  # green over tissue
        pen |= (blue_red > 60) & (green_red > 15) | (blue_red - red > 70)  # blue
        pen |= (red - 4 * green > 20) & (red - 2 * blue > 20)  # deep red
    return pen


def find_marks(colours: np.ndarray, grain: np.ndarray, cytology: bool) -> np.ndarray:
    """Cells' (3, h, w) colours and (h, w) grain -> the cells that marks cover."""
    high, low = colours.max(axis=0), colours.min(axis=0)
    bare = low > BARE
    foreign = ~bare & ~_is_like_h_and_e(colours, ~bare & (grain >= GRAINY))
    # Pale blue may be a counterstain, too faint to show its grain.
    suspect = foreign & ((low < PALE) | (colours[2] < colours[0] + np.int16(6)))
    shades = _Shades(colours, suspect)
    # A shade that is mostly grainy on this slide is one of its stains, even where it is out of focus.
    odd = suspect & (grain < GRAINY) & (shades.share(grain >= GRAINY) < 0.5)
    smooth = foreign & (grain < SMOOTH)
    on_glass = spread(bare, steps=2)
    # A smooth, translucent patch inside a section is mucin, colloid or cartilage: pen would show the cells under it.
    seeds = smooth & odd & (on_glass | (low < OPAQUE)) & (around(smooth, 2) > 0.2)
    seeds &= (low < PALE) | (high - low > TINT * 255)  # pale grey may be a counterstain too
    if cytology:  # a smear's cells are themselves smooth, and of any colour but black
        seeds &= high < DARK
    marks = spread(seeds, odd | suspect & (grain < SMOOTH / 3), REACH)
    marks = spread(marks & (around(marks, 4) > 0.13), marks, 4)  # a speck is too small to judge
    # A pen that runs dry leaves streaks, which have some grain, but also the vivid shades of its other strokes.
    possible = foreign & (grain < 2 * GRAINY)
    vivid = high - low > VIVID
    marks |= possible & on_glass & vivid & (shades.share(marks) > 0.3)
    # Where coloured ink thins out on the glass, its hue cannot be told.
    marks |= spread(marks & vivid, (low > FAINT) & (around(bare, 3) > 0.2), 4)
    if not cytology:
        marks |= _green_over_eosin(colours, ~bare & (grain >= SMOOTH))
    return spread(marks, possible | bare, 2)  # rims, which fade into the glass


def is_pink(colours: np.ndarray) -> np.ndarray:
    """Eosin absorbs clearly more green than red, and more than blue."""
    red, green, blue = 255 - colours.astype(np.int16)
    return (5 * red < 4 * green) & (blue < green)


def _green_over_eosin(colours: np.ndarray, section: np.ndarray) -> np.ndarray:
    """A green stain lets green through. Green pen over eosin, which absorbs it, lets little of anything through."""
    red, green, blue = colours.astype(np.int16)
    dark = (colours.max(axis=0) < DARK) & (green > red - 8) & (blue < green + 30)
    greenish = (green > red + 10) & (blue < green + 30)
    seeds = around(dark & greenish, 2) > 0.9
    if not seeds.any() or is_pink(colours)[section].sum() < 2 / 3 * section.sum():
        return np.zeros_like(seeds)
    return spread(spread(seeds, dark, REACH), dark | greenish, 4)


class _Shades:
    """Some of a slide's cells, grouped by colour."""

    def __init__(self, colours: np.ndarray, cells: np.ndarray) -> None:
        red, green, blue = (colours >> 4).astype(np.uint16)
        self.cells, self.shades = cells, (red << 8 | green << 4 | blue)[cells].astype(np.intp)

    def share(self, mask: np.ndarray) -> np.ndarray:
        """For each cell, the share of the cells of its shade that are in the mask."""
        of_shade = np.bincount(self.shades, mask[self.cells]) / np.maximum(1, np.bincount(self.shades))
        shares = np.zeros(mask.shape, np.float32)
        shares[self.cells] = of_shade[self.shades]
        return shares


def _is_like_h_and_e(colours: np.ndarray, section: np.ndarray) -> np.ndarray:
    """Haematoxylin and eosin, in any mixture, absorb green most. Red pen differs in absorbing much blue and no red."""
    red, green, blue = (np.log(256 / (plane + np.float32(1))) for plane in colours)  # optical densities
    red_pen = (red < 0.2 * green) & (blue > 0.62 * green)
    if np.count_nonzero(red_pen & section) > np.count_nonzero(section) / 10:
        red_pen &= green > 1.8  # this slide's eosin is as red as pale pen, so its colloid would pass for it
    violet_pen = (red > 0.4) & (blue < 0.3 * red)
    return (green > 0.95 * red) & (blue < 0.85 * green - 0.01) & ~red_pen & ~violet_pen

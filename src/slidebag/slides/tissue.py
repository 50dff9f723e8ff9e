"""Telling tissue from glass, ink and unscanned area, in an overview.

The thresholds are fixed and relative to the slide's own glass. A threshold fitted to the histogram (Otsu's) would
drop pale tissue that lies beside dark.
"""

import numpy as np
from PIL import Image

TINT = 0.045  # the least difference between colour channels, as a share of the glass's brightness
BLACK = 30
DEFAULT_GLASS = 245
BRIGHTFIELD_LEVEL = 100


def find_tissue(pixels: np.ndarray, cytology: bool) -> tuple[np.ndarray, np.ndarray]:
    """(H, W, 3) uint8 -> masks of tissue and of ink, (H, W) each. No piece is dropped for being small."""
    # Scale each channel so that glass is white. 16-bit planes keep this at a few passes over small arrays.
    glass = _glass(pixels)
    tables = np.minimum(np.arange(256) * 255 / glass[:, None], 255).round().astype(int)
    planes = Image.fromarray(pixels).point(tables.ravel().tolist()).split()
    red, green, blue = (np.asarray(plane, np.int16) for plane in planes)
    high = np.maximum(np.maximum(red, green), blue)
    chroma = high - np.minimum(np.minimum(red, green), blue)
    ink = (high < 110) & (7 * chroma < high + 40)  # black or grey pen
    if not cytology:  # Papanicolaou stains are themselves green and blue
        ink |= (high < 105) & (chroma < 42) & (blue < red + 8) & (blue > green - 8)  # black pen over tissue
        ink |= (green > red + 10) & (green + 8 > blue)  # green pen
        ink |= (high < 135) & (green > red - 8) & (blue < green + 30)  # green pen over tissue
        ink |= (blue > red + 60) & (green > red + 15) | (blue > 2 * red + 70)  # blue pen
        ink |= (red > 4 * green + 20) & (red > 2 * blue + 20)  # red pen, unless it is as pale as eosin
    scanned = high > BLACK
    ink &= scanned
    return (chroma > TINT * 255) & scanned & ~ink, ink


def is_brightfield(pixels: np.ndarray) -> bool:
    """Fluorescence has no area, not even 0.1% of the image, that is bright in all three channels."""
    return bool((pixels[::4, ::4].min(axis=2) > BRIGHTFIELD_LEVEL).mean() > 0.001)


def _glass(pixels: np.ndarray) -> np.ndarray:
    """The median colour of bright, nearly grey pixels, leaving out the pure white of unscanned area."""
    step = max(1, round((pixels.size / 200_000) ** 0.5))
    sample = pixels[::step, ::step].reshape(-1, 3)
    low, high = sample.min(axis=1), sample.max(axis=1)
    candidates = sample[(low > 170) & (low < 255) & (high - low < 20)]
    if len(candidates) < 0.01 * len(sample):
        return np.full(3, DEFAULT_GLASS)
    # The brighter ones, so that pale tissue is not taken for glass.
    brightness = candidates.min(axis=1)
    glass = np.median(candidates[brightness >= np.percentile(brightness, 75)], axis=0)
    return glass if (low == 255).mean() < 0.2 or np.ptp(glass) < TINT * 255 else np.full(3, 255)

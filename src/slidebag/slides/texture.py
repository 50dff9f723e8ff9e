"""Grain: the fine texture that a section has, and that pen, shadows and the coverslip's edges lack.

Nuclei and gaps stand out from the pixels on both sides of them, in every direction. The rim of a stroke does so in no
direction, and a line does not along itself. So grain is taken in the direction that has least of it.
"""

from functools import reduce

import numpy as np

from slidebag.slides.cells import CELL, STRIP, cell_sums, sums_around

# Grain is a share of a cell's darkness. Pen on glass is under SMOOTH, and most tissue is over GRAINY. Between them lie
# streaky pen, tissue under pen, and hyaline tissue.
SMOOTH, GRAINY, USUAL = 0.008, 0.024, 0.06
# Noise would be all that is measured against less darkness, and more darkness adds no contrast.
DARKNESS = 24, 90
LAGS = 1, 2, 3, 4, 8


def find_grain(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(H, W) uint8 in whole cells, with white glass -> each cell's grain, and whether it is on a straight line."""
    means = (cell_sums(grey) // CELL**2).astype(np.uint8)
    dark = means < 255 - DARKNESS[0]
    lag = _finest_detail(grey, dark)
    padded = np.pad(grey, lag, "edge")
    strips = (padded[top : top + STRIP + 2 * lag] for top in range(0, len(grey), STRIP))
    peaks = np.concatenate([cell_sums(_peaks(strip, lag)) for strip in strips], axis=1)
    fine = [sums_around(direction) for direction in peaks]
    least, most = reduce(np.minimum, fine), reduce(np.maximum, fine)
    # Tissue that is out of focus still differs from cell to cell. That counts for less, since thin strokes do too.
    coarse = reduce(np.minimum, map(sums_around, _peaks(np.pad(means, 1, "edge"), 1)))
    darkness = sums_around(np.clip(255 - means, *DARKNESS))
    grain = np.maximum(least, 5 * coarse) / (darkness * np.float32(CELL**2))
    # Where the whole section is smoother than usual, ink has to be smoother still.
    textured = grain[dark & (grain > SMOOTH / 2)]
    if textured.size:
        grain *= np.clip(USUAL / np.percentile(textured[:: textured.size // 10_000 + 1], 75), 1, 3)
    return grain, most // 3 > least


def _finest_detail(grey: np.ndarray, dark: np.ndarray) -> int:
    """The least distance, in pixels, at which this slide has much of its texture: more than 1 if the scan is soft."""
    margin = LAGS[-1]
    side = 2 * margin + 2 * CELL
    places = np.flatnonzero(dark)
    if not places.size or min(grey.shape) < side:
        return 1
    centres = np.unravel_index(places[:: places.size // 500 + 1], dark.shape)
    tops, lefts = (np.clip(at * CELL - margin, 0, end - side) for at, end in zip(centres, grey.shape, strict=True))
    patches = np.lib.stride_tricks.sliding_window_view(grey, (side, side))[tops, lefts]
    amounts = []
    for lag in LAGS:
        inner = np.s_[margin - lag : side - margin + lag]
        amounts.append(_peaks(patches[:, inner, inner], lag).sum(axis=(2, 3)).min(axis=0).sum())
    return next(lag for lag, amount in zip(LAGS, amounts, strict=True) if amount >= 0.3 * amounts[-1])


def _peaks(padded: np.ndarray, lag: int) -> np.ndarray:
    """(..., H + 2 lag, W + 2 lag) -> (4, ..., H, W): how far a pixel is outside its two neighbours, by direction."""
    height, width = (side - 2 * lag for side in padded.shape[-2:])

    def shifted(down: int, across: int) -> np.ndarray:
        return padded[..., lag + down :, lag + across :][..., :height, :width]

    centre = shifted(0, 0)
    peaks = np.empty((4, *centre.shape), np.uint8)
    for peak, (down, across) in zip(peaks, [(0, lag), (lag, 0), (lag, lag), (lag, -lag)], strict=True):
        before, after = shifted(-down, -across), shifted(down, across)
        between = np.minimum(np.maximum(centre, np.minimum(before, after)), np.maximum(before, after))
        np.subtract(np.maximum(centre, between), np.minimum(centre, between), out=peak)
    return peaks

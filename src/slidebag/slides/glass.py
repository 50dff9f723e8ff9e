"""The colour of a slide's bare glass, against which everything on it is measured."""

import numpy as np

TINT = 0.045  # the least difference between colour channels that is a colour, as a share of the glass's brightness
DEFAULT_GLASS = 245
BRIGHTFIELD_LEVEL = 100


def is_brightfield(pixels: np.ndarray) -> bool:
    """Fluorescence has no area, not even 0.1% of the image, that is bright in all three channels."""
    return bool((_sample(pixels, 1_000_000).min(axis=0) > BRIGHTFIELD_LEVEL).mean() > 0.001)


def glass_colour(pixels: np.ndarray) -> np.ndarray:
    """The median of the brightest pixels that could be glass, leaving out the pure white of unscanned area."""
    sample = _sample(pixels, 67_000)
    low, high = sample.min(axis=0), sample.max(axis=0)
    # Glass is bright and nearly grey. If it is dim or tinted, it is still featureless, which no tissue is.
    flat = _is_flat(sample) & (low > BRIGHTFIELD_LEVEL) & (low > 0.7 * high)
    possible = ((low > 170) & (high - low < 20) | flat) & (low < 255)
    if possible.mean() < 0.01:
        return np.full(3, DEFAULT_GLASS)
    glass = np.median(sample[:, possible & (low >= np.percentile(low[possible], 75))], axis=1)
    # Where a scanner clips glass to pure white, the next brightest thing is pale tissue: pink, or not flat.
    bare = flat & (np.abs(sample - glass[:, None, None]).max(axis=0) < TINT * 255)
    clipped = (low == 255).mean() >= 0.2 and (glass.argmin() == 1 or bare.sum() < 0.05 * (low < 255).sum())
    return np.full(3, 255) if clipped and np.ptp(glass) >= TINT * 255 else glass


def _sample(pixels: np.ndarray, count: int) -> np.ndarray:
    """(H, W, 3) -> (3, h, w), about `count` pixels on a regular grid."""
    step = max(1, round((pixels.size / 3 / count) ** 0.5))
    return pixels[::step, ::step].transpose(2, 0, 1).astype(np.int16, order="C")


def _is_flat(sample: np.ndarray) -> np.ndarray:
    """Whether a pixel's neighbours differ from it by no more than a sensor's noise."""
    padded = np.pad(sample, [(0, 0), (1, 1), (1, 1)], "edge")
    sides = padded[:, :-2, 1:-1], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2], padded[:, 1:-1, 2:]
    return np.all([np.abs(side - sample).max(axis=0) <= 4 for side in sides], axis=0)

"""Slides that stand out from their cohort, and whose masks are the first to look at."""

import numpy as np

from slidebag.slides.grid import Grid

FEWEST_SLIDES = 5  # fewer have no usual value
DEVIATIONS = 3.5  # robust standard deviations from the median
TILES_FACTOR = 5  # biopsies and resections differ this much without anything being wrong
MPP_FACTOR = 1.25  # scanners differ by less at the same magnification
RARE = 0.02  # the share of a cohort below which a resolution is a slip, not another scanner
NOTABLE_LOSS = 0.2


def outliers(slides: dict[str, tuple[Grid, float]]) -> dict[str, str]:
    """Slide id -> its grid and level-0 µm/px, to slide id -> how it stands out, for the slides that do."""
    if not slides:
        return {}
    grids, mpps = zip(*slides.values(), strict=True)
    reasons: list[list[str]] = [[] for _ in slides]
    compared = len(slides) >= FEWEST_SLIDES
    if compared:
        counts = np.array([max(1, len(grid.coords)) for grid in grids])
        for index in np.flatnonzero(np.abs(_excess(np.log(counts))) > np.log(TILES_FACTOR)):
            reasons[index].append(f"{len(grids[index].coords):,} tiles, against a median of {np.median(counts):,.0f}")
        for index in np.flatnonzero(_is_rare(np.array(mpps))):
            reasons[index].append(f"scanned at {mpps[index]:.3g} µm/px, against a median of {np.median(mpps):.3g}")
    for field, text in (("ink", "what is on it was dropped as ink"), ("untiled", "its stained area has no tile")):
        shares = np.array([getattr(grid, field) for grid in grids])
        for index in np.flatnonzero((shares >= NOTABLE_LOSS) & (_excess(shares) > 0.1 if compared else True)):
            reasons[index].append(f"{shares[index]:.0%} of {text}")
    return {name: "; ".join(found) for name, found in zip(slides, reasons, strict=True) if found}


def _excess(values: np.ndarray) -> np.ndarray:
    """Each value's difference from the median, or 0 where that is within the cohort's own scatter."""
    differences = values - np.median(values)
    return differences * (np.abs(differences) > DEVIATIONS * 1.4826 * np.median(np.abs(differences)))


def _is_rare(mpps: np.ndarray) -> np.ndarray:
    """Resolutions come in groups, such as 20x and 40x, so what stands out is a small group."""
    ordered = np.sort(mpps)
    alike = np.searchsorted(ordered, mpps * MPP_FACTOR, "right") - np.searchsorted(ordered, mpps / MPP_FACTOR)
    return alike <= max(1, RARE * len(mpps))

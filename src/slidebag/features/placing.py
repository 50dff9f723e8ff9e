"""Where on its slide each row of another tool's feature file lies."""

from collections import Counter
from pathlib import Path

import h5py
import numpy as np

from slidebag.errors import SlidebagError
from slidebag.features.importing import DATASETS
from slidebag.slides.grid import Grid
from slidebag.slides.slide import Slide

USUAL_SIDE = 256
EARLY_STAMP_STRIDE = 224  # its first files count pixels, at 256 µm a tile


def foreign_grid(path: Path, slide: Slide) -> Grid | None:
    """None if the file has no coordinates. CLAM and TRIDENT count level-0 pixels, and STAMP micrometres."""
    if not h5py.is_hdf5(path):
        return None
    with h5py.File(path, "r", locking=False) as file:
        about, name = dict(file.attrs), next((name for name in DATASETS if name in file), None)
        if "coords" not in file or not name or file[name].ndim < 2:
            return None
        coords, own, rows = file["coords"][()].astype(float), dict(file["coords"].attrs), file[name].shape[-2]
    coords = coords[0] if coords.ndim == 3 else coords
    if coords.shape != (rows, 2) or not np.isfinite(coords).all():
        raise SlidebagError(f"{path} has {rows} tiles, but not an x and a y for each. Extract its features again.")
    side, unit = about.get("tile_size_um") or about.get("tile_size"), 1.0
    if side and about.get("unit", "um") == "um":
        unit = 1 / slide.mpp
    elif (side := own.get("patch_size_level0") or _stride(coords)) == EARLY_STAMP_STRIDE and name == "feats":
        unit = USUAL_SIDE / EARLY_STAMP_STRIDE / slide.mpp
    coords, footprint = np.rint(coords * unit).astype(np.int64), max(1, round(side * unit))
    if (coords < -footprint).any() or (coords > slide.dimensions).any():
        raise SlidebagError(
            f"{path} has tiles that lie outside {slide.path}. Check that it was made from this slide, and the slide's "
            "µm per pixel."
        )
    return Grid(coords, min(footprint, USUAL_SIDE), footprint, 0.0)


def _stride(coords: np.ndarray) -> float:
    """CLAM's feature files state no tile size. The commonest step along a row or a column stands for it."""
    steps: Counter[float] = Counter()
    for along in (0, 1):
        moves = np.diff(coords[np.lexsort((coords[:, along], coords[:, 1 - along]))], axis=0)
        steps.update(moves[(moves[:, 1 - along] == 0) & (moves[:, along] > 0), along].tolist())
    return steps.most_common(1)[0][0] if steps else USUAL_SIDE

"""Tile and feature files: HDF5 with `coords` and `features`, as CLAM and TRIDENT read it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slidebag.errors import SlidebagError
from slidebag.files import atomic, check_format
from slidebag.slides.grid import Grid, positions

FORMAT = 1


@contextmanager
def writing(path: Path, about: Mapping[str, Any]) -> Iterator[h5py.File]:
    """One writer, under a temporary name, so that HDF5's locks, which fail on NFS, are not needed.

    HDF5 writes through a Python file: a full disk is then an ordinary OSError.
    """
    with atomic(path) as temporary, temporary.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs.update({"format_version": FORMAT, **about})
        yield file


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            check_format(path, file.attrs["format_version"], FORMAT)
            yield file
    except (OSError, KeyError) as error:
        raise SlidebagError(f"{path} is missing or damaged. Run the same command again to rebuild it.") from error


def put_grid(file: h5py.File, grid: Grid) -> None:
    coords = file.create_dataset("coords", data=grid.coords)
    coords.attrs.update(patch_size=grid.size, patch_size_level0=grid.footprint, mpp=grid.mpp)
    coords.attrs.update(ink=grid.ink, untiled=grid.untiled)


def append_features(file: h5py.File, rows: np.ndarray, most: int) -> int:
    """How many rows it has now."""
    if "features" not in file:
        width = rows.shape[1]
        file.create_dataset("features", (0, width), "f4", maxshape=(most, width), chunks=(min(most, 128), width))
    features = file["features"]
    features.resize(len(features) + len(rows), axis=0)
    features[-len(rows) :] = rows
    return len(features)


def read_grid(path: Path) -> Grid | None:
    """None for features that were imported without their tiles' positions."""
    with reading(path) as file:
        if "coords" not in file:
            return None
        about = file["coords"].attrs
        mpp, ink, untiled = (float(about.get(name, 0)) for name in ("mpp", "ink", "untiled"))
        return Grid(file["coords"][:], int(about["patch_size"]), int(about["patch_size_level0"]), mpp, ink, untiled)


def has_tiles(path: Path, grid: Grid) -> bool:
    """Whether these features are of just this grid's tiles, less any that could not be decoded."""
    own, dropped = read_grid(path), read_about(path)["dropped_tiles"]
    if not own or (own.footprint, len(own.coords) + dropped) != (grid.footprint, len(grid.coords)):
        return False
    return set(map(tuple, own.coords.tolist())) <= set(map(tuple, grid.coords.tolist()))


def read_shape(path: Path) -> tuple[int, ...]:
    with reading(path) as file:
        return file["features"].shape


def read_features(path: Path) -> np.ndarray:
    with reading(path) as file:
        return file["features"][:]


def read_placed(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The features, and their tiles' `positions` if the file has them."""
    with reading(path) as file:
        coords = file.get("coords")
        return file["features"][:], None if coords is None else positions(coords[:], coords.attrs["patch_size_level0"])


def read_about(path: Path) -> dict[str, Any]:
    with reading(path) as file:
        return dict(file.attrs)


def refuse_non_finite(features: np.ndarray, source: object, remedy: str) -> None:
    if not np.isfinite(features).all():
        raise SlidebagError(f"{source} has features that are NaN or infinite. {remedy}")

"""Feature files of other tools: CLAM, TRIDENT, STAMP and DSMIL. Loading one never runs code from it."""

import pickle
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slidebag.errors import SlidebagError
from slidebag.features import hdf5

DATASETS = ("features", "feats", "patch_embeddings")


def import_features(source: Path, target: Path) -> None:
    """Copy a checked float32 bag into the store. Its coordinates stay in the source, for `foreign_grid`."""
    features = read_foreign(source)
    with hdf5.writing(target, {"encoder": "imported", "slide": source.name}) as file:
        file["features"] = features


def read_foreign(path: Path) -> np.ndarray:
    reader = {".pt": _torch_file, ".csv": _csv_file}.get(path.suffix.lower(), _hdf5_file)
    try:
        features = np.asarray(reader(path), np.float32)
    except pickle.UnpicklingError as error:
        raise SlidebagError(
            f"{path} is damaged or holds more than a plain array, and loading it could run code. Save one tensor in it."
        ) from error
    except (OSError, ValueError, RuntimeError, EOFError, TypeError, KeyError, IndexError) as error:
        cause = str(error).partition("\n")[0] or "it is empty"
        raise SlidebagError(f"{path} cannot be read as features ({cause}). Extract them again.") from error
    return checked_features(features, path)


def checked_features(given: Any, source: object) -> np.ndarray:
    """(N, D) float32, from an array or a tensor."""
    try:
        features = np.ascontiguousarray(given.detach().cpu().float() if hasattr(given, "detach") else given, np.float32)
    except (TypeError, ValueError) as error:
        raise SlidebagError(f"{source} does not hold numbers ({error}). Give tiles by features.") from error
    if features.ndim == 3 and len(features) == 1:
        features = features[0]
    if features.ndim != 2 or not features.size:
        raise SlidebagError(
            f"{source} has the shape {features.shape}, not tiles by features. Give tile-level features."
        )
    hdf5.refuse_non_finite(features, source, "Extract them again.")
    return features


def attributes_of(path: Path) -> dict[str, Any]:
    """Those of an HDF5 file; any other has none."""
    if not path.is_file():
        raise SlidebagError(f"{path} does not exist. Correct the path.")
    if not h5py.is_hdf5(path):
        return {}
    with h5py.File(path, "r", locking=False) as file:
        return dict(file.attrs)


def _hdf5_file(path: Path) -> np.ndarray:
    with h5py.File(path, "r", locking=False) as file:
        for name in DATASETS:
            if name in file:
                return file[name][()]
    raise ValueError(f"it has no dataset named {' or '.join(DATASETS)}")


def _torch_file(path: Path) -> np.ndarray:
    import torch

    # TRIDENT pickles a NumPy array. These build one, under NumPy 1's module name too, and can do nothing else.
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list = [rebuild, (rebuild, "numpy.core.multiarray._reconstruct"), np.ndarray, np.dtype]
    with torch.serialization.safe_globals(allowed + [type(np.dtype(kind)) for kind in ("f2", "f4", "f8")]):
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(loaded, torch.Tensor | np.ndarray):
        raise ValueError(f"it holds a {type(loaded).__name__}, not one tensor")
    return loaded.detach().float().numpy() if isinstance(loaded, torch.Tensor) else loaded


def _csv_file(path: Path) -> np.ndarray:
    import pandas as pd

    table = pd.read_csv(path)
    table = table.drop(columns="Unnamed: 0", errors="ignore")  # a saved row index
    if list(table.columns) != [str(number) for number in range(table.shape[1])]:
        raise ValueError("its header is not DSMIL's 0,1,2,...")
    return table.to_numpy()

"""Recognising a model's training slides by hashes of their content, from which no name or pixel can be read."""

from pathlib import Path

import numpy as np

from slidebag.features.hdf5 import read_features
from slidebag.files import content_hash
from slidebag.records import digest
from slidebag.store.fingerprints import slide_fingerprint
from slidebag.store.locations import location
from slidebag.store.manifests import slides_seen
from slidebag.store.specs import Run


def slide_mark(fingerprint: str) -> str:
    return digest(["training slide", fingerprint])


def bag_mark(features: np.ndarray) -> str:
    """The same for any file format and row order, and in half precision."""
    with np.errstate(over="ignore"):
        return content_hash({"training bag": np.sort(features[:, :64], axis=0).astype(np.float16)})[:16]


def training_marks(runs: list[Run]) -> list[str]:
    """Of all the slides that these runs trained or validated on."""
    keys = {key for split in {run.split for run in runs} for key in slides_seen(split)}
    if runs and not runs[0].features.tiling:
        return sorted(bag_mark(read_features(runs[0].features.path(key))) for key in keys)
    return sorted(map(slide_mark, map(_fingerprint, keys)))


def _fingerprint(key: str) -> str:
    return slide_fingerprint(Path(location(key).path)) if location(key).synthetic else key.partition("-")[0]

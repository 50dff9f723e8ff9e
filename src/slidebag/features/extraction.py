"""Encoding a slide's tiles, with reading and encoding overlapped."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from slidebag.errors import SlidebagError
from slidebag.features import hdf5
from slidebag.features.encoder import TileEncoder
from slidebag.features.engines import engine_for
from slidebag.features.tiles import TileReader
from slidebag.files import content_hash
from slidebag.progress import Advance

MOST_DROPPED = 0.05


def encode_batches(reader: TileReader, encoder: TileEncoder) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices into the reader's grid, with their (B, D) features."""
    grid, threads = reader.grid, torch.get_num_threads()
    workers = threads if encoder.device.type == "cuda" else 1  # one reader outruns many cores' worth of encoding
    encode, encoded = engine_for(reader, encoder), 0
    for indices, tiles in reader.batches(np.arange(len(grid.coords)), workers):
        encoded += len(indices)
        yield indices, encode(indices, tiles)
    if (dropped := len(grid.coords) - encoded) > MOST_DROPPED * len(grid.coords):
        raise SlidebagError(
            f"{reader.slide.path} is damaged: {dropped} of its {len(grid.coords)} tiles cannot be decoded, more than "
            f"the {MOST_DROPPED:.0%} that may be dropped. Copy the slide again."
        )


def extract(reader: TileReader, encoder: TileEncoder, target: Path, key: str, advance: Advance) -> int:
    """Write the slide's feature file, and return how many tiles were dropped.

    Rows go to disk as they come, a patch of the slide at a time, so memory does not grow with the slide.
    """
    total, done = len(reader.grid.coords), []
    about = {
        "slide": reader.slide.path.name,
        "key": key,
        "offset": reader.slide.offset,
        "encoder": encoder.about["name"],
        "weights_sha256": encoder.about["sha256"],
        "precision": encoder.number_format,
        "stain": str(reader.spec.stain or "none"),
    }
    with hdf5.writing(target, about) as file:
        rows = 0
        for indices, features in encode_batches(reader, encoder):
            if not rows:
                width = features.shape[1]
                file.create_dataset(
                    "features", (0, width), "f4", maxshape=(total, width), chunks=(min(total, 128), width)
                )
            file["features"].resize(rows + len(features), axis=0)
            file["features"][rows:] = features
            rows += len(features)
            done.append(indices)
            advance(rows, total)
        coords = reader.grid.coords[np.concatenate(done)]
        hdf5.put_grid(file, replace(reader.grid, coords=coords))
        file.attrs["origin"] = content_hash({encoder.about["sha256"]: coords})[:16]
        file.attrs["dropped_tiles"] = total - rows
    return total - rows

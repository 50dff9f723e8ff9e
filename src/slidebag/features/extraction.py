"""Encoding a slide's tiles, with reading and encoding overlapped."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from slidebag.errors import SlidebagError
from slidebag.features import store
from slidebag.features.encoder import Encoder
from slidebag.features.tiles import TileReader
from slidebag.progress import Advance

MOST_DROPPED = 0.05
CALIBRATION_SHARE, CALIBRATION_TILES = 0.015, (8, 64)  # of a slide's tiles; at least and at most


def encode_batches(reader: TileReader, encoder: Encoder) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices into the reader's grid, with their (B, D) features."""
    grid, threads = reader.grid, torch.get_num_threads()
    workers = threads if encoder.device.type == "cuda" else 1  # one reader outruns many cores' worth of encoding
    compiled, encoded = _compiled(reader, encoder), 0
    for indices, tiles in reader.batches(np.arange(len(grid.coords)), workers):
        with torch.inference_mode():
            parts = _transformed(reader, encoder, indices, tiles)
            rows = compiled(torch.cat(list(parts))) if compiled else torch.cat([encoder(part) for part in parts])
        features = rows.cpu().numpy()
        store.refuse_non_finite(features, reader.slide.path, "Check the encoder's weights, or use the precision fp32.")
        encoded += len(indices)
        yield indices, features
    if (dropped := len(grid.coords) - encoded) > MOST_DROPPED * len(grid.coords):
        raise SlidebagError(
            f"{reader.slide.path} is damaged: {dropped} of its {len(grid.coords)} tiles cannot be decoded, more than "
            f"the {MOST_DROPPED:.0%} that may be dropped. Copy the slide again."
        )


def _transformed(reader: TileReader, encoder: Encoder, indices: np.ndarray, tiles: Tensor) -> Iterator[Tensor]:
    step = encoder.batch_size(reader.grid.size)
    for start in range(0, len(indices), step):
        yield reader.transform(indices[start : start + step], tiles[start : start + step])


def _compiled(reader: TileReader, encoder: Encoder) -> Callable[[Tensor], Tensor] | None:
    """The encoder in OpenVINO, if that applies. int8 is calibrated on this slide, so no other affects its features."""
    if encoder.precision != "int8" and (encoder.device.type != "cpu" or encoder.compiling_obstacle()):
        return None
    from slidebag.features.compiled import Compiled

    size = reader.grid.size
    if encoder.precision == "int8":
        count = np.clip(round(CALIBRATION_SHARE * len(reader.grid.coords)), *CALIBRATION_TILES)
        batches = reader.batches(reader.spread(count), 1)
        with torch.inference_mode():
            return Compiled(encoder, size, (part for each in batches for part in _transformed(reader, encoder, *each)))
    if size not in encoder.compiled:
        encoder.compiled[size] = Compiled(encoder, size)
    return encoder.compiled[size]


def extract(reader: TileReader, encoder: Encoder, target: Path, key: str, advance: Advance) -> int:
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
        "stain": reader.spec.stain or "none",
    }
    with store.writing(target, about) as file:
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
        store.put_grid(file, replace(reader.grid, coords=reader.grid.coords[np.concatenate(done)]))
        file.attrs["dropped_tiles"] = total - rows
    return total - rows

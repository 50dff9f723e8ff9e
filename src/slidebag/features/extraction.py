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
CALIBRATION_SHARE, CALIBRATION_TILES = 0.01, (8, 64)  # of a slide's tiles; at least and at most
LEAST_INT8_COSINE = 0.98
NON_FINITE_REMEDY = "Check the encoder's weights, or use the precision fp32."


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
        store.refuse_non_finite(features, reader.slide.path, NON_FINITE_REMEDY)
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


@torch.inference_mode()
def _compiled(reader: TileReader, encoder: Encoder) -> Callable[[Tensor], Tensor] | None:
    """The encoder in OpenVINO, where that applies and agrees with torch on a sample of tiles.

    int8 is calibrated on that sample, for each slide anew, so that no other slide affects its features.
    """
    int8, size, path = encoder.precision == "int8", reader.grid.size, reader.slide.path
    if not int8 and (size in encoder.compiled or encoder.device.type != "cpu" or encoder.compiling_obstacle()):
        return encoder.compiled.get(size)
    from slidebag.features.compiled import Compiled, calibrate

    count = np.clip(round(CALIBRATION_SHARE * len(reader.grid.coords)), *CALIBRATION_TILES) if int8 else 1
    sample = [part for each in reader.batches(reader.spread(count), 1) for part in _transformed(reader, encoder, *each)]
    if not sample:
        return None
    expected, ceilings = calibrate(encoder, sample)
    store.refuse_non_finite(expected.numpy(), path, NON_FINITE_REMEDY)  # OpenVINO's ReLU turns NaN into 0
    compiled = Compiled(encoder, size, ceilings if int8 else {})
    found = compiled(torch.cat(sample))
    if not int8:
        encoder.compiled[size] = compiled if (found - expected).norm() <= 1e-4 * expected.norm() else None
        return encoder.compiled[size]
    if not (cosine := torch.cosine_similarity(found, expected).mean()) >= LEAST_INT8_COSINE:
        raise SlidebagError(
            f"{path}: int8 changes the features of '{encoder.about['name']}' too much (cosine {cosine:.3f}, under "
            f"{LEAST_INT8_COSINE}). Use the precision mixed."
        )
    return compiled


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

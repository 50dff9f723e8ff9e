"""What computes a slide's features: torch, or OpenVINO where it applies and agrees with torch."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from slidebag.errors import SlidebagError
from slidebag.features.encoder import Encoder
from slidebag.features.store import refuse_non_finite
from slidebag.features.tiles import TileReader

CALIBRATION_SHARE, CALIBRATION_TILES = 0.01, (8, 64)  # of a slide's tiles; at least and at most
LEAST_INT8_COSINE = 0.98
NON_FINITE_REMEDY = "Check the encoder's weights, or use the precision fp32."


def engine_for(reader: TileReader, encoder: Encoder) -> Callable[[np.ndarray, Tensor], np.ndarray]:
    """A function from one of the reader's batches to its (B, D) features."""
    compiled = _compiled(reader, encoder)

    @torch.inference_mode()
    def encode(indices: np.ndarray, tiles: Tensor) -> np.ndarray:
        parts = _transformed(reader, encoder, indices, tiles)
        rows = compiled(torch.cat(list(parts))) if compiled else torch.cat([encoder(part) for part in parts])
        features = rows.cpu().numpy()
        refuse_non_finite(features, reader.slide.path, NON_FINITE_REMEDY)
        return features

    return encode


def _transformed(reader: TileReader, encoder: Encoder, indices: np.ndarray, tiles: Tensor) -> Iterator[Tensor]:
    step = encoder.batch_size(reader.grid.size)
    for start in range(0, len(indices), step):
        yield reader.transform(indices[start : start + step], tiles[start : start + step])


@torch.inference_mode()
def _compiled(reader: TileReader, encoder: Encoder) -> Callable[[Tensor], Tensor] | None:
    """int8 is calibrated for each slide anew, so that no other slide affects its features."""
    int8, size, path = encoder.precision == "int8", reader.grid.size, reader.slide.path
    if not int8 and (size in encoder.compiled or encoder.device.type != "cpu" or encoder.compiling_obstacle()):
        return encoder.compiled.get(size)
    from slidebag.features.compiled import Compiled, calibrate

    count = np.clip(round(CALIBRATION_SHARE * len(reader.grid.coords)), *CALIBRATION_TILES) if int8 else 1
    sample = [part for each in reader.batches(reader.spread(count), 1) for part in _transformed(reader, encoder, *each)]
    if not sample:
        return None
    expected, ceilings = calibrate(encoder, sample)
    refuse_non_finite(expected.numpy(), path, NON_FINITE_REMEDY)  # OpenVINO's ReLU turns NaN into 0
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

"""What computes a slide's features: torch, or OpenVINO where it applies and agrees with torch."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from slidebag.errors import SlidebagError
from slidebag.features.encoder import TileEncoder
from slidebag.features.hdf5 import refuse_non_finite
from slidebag.features.tiles import TileReader

CALIBRATION_SHARE, CALIBRATION_TILES = 0.01, (8, 64)  # of a slide's tiles; at least and at most
LEAST_INT8_COSINE = 0.98
NON_FINITE_REMEDY = "Check the encoder's weights, or use the precision fp32."
Forward = Callable[[Tensor], Tensor]


@torch.inference_mode()
def engine_for(reader: TileReader, encoder: TileEncoder) -> Callable[[np.ndarray, Tensor], np.ndarray]:
    """A function from one of the reader's batches to its (B, D) features."""
    compiled = _in_int8(reader, encoder) if encoder.precision == "int8" else _in_fp32(reader, encoder)

    @torch.inference_mode()
    def encode(indices: np.ndarray, tiles: Tensor) -> np.ndarray:
        parts = _transformed(reader, encoder, indices, tiles)
        rows = compiled(torch.cat(list(parts))) if compiled else torch.cat([encoder(part) for part in parts])
        features = rows.cpu().numpy()
        refuse_non_finite(features, reader.slide.path, NON_FINITE_REMEDY)
        return features

    return encode


def _transformed(reader: TileReader, encoder: TileEncoder, indices: np.ndarray, tiles: Tensor) -> Iterator[Tensor]:
    step = encoder.batch_size(reader.grid.size)
    for start in range(0, len(indices), step):
        yield reader.transform(indices[start : start + step], tiles[start : start + step])


def _in_fp32(reader: TileReader, encoder: TileEncoder) -> Forward | None:
    """Compiled once for all slides. None leaves the work to torch."""
    size = reader.grid.size
    if size not in encoder.compiled and encoder.device.type == "cpu" and not encoder.compiling_obstacle():
        if not (sample := _sample(reader, encoder, 1)):
            return None
        compiled, found, expected = _trial(reader, encoder, sample)
        encoder.compiled[size] = compiled if (found - expected).norm() <= 1e-4 * expected.norm() else None
    return encoder.compiled.get(size)


def _in_int8(reader: TileReader, encoder: TileEncoder) -> Forward | None:
    """Calibrated for each slide anew, so that no other slide affects its features."""
    count = np.clip(round(CALIBRATION_SHARE * len(reader.grid.coords)), *CALIBRATION_TILES)
    if not (sample := _sample(reader, encoder, count)):
        return None
    compiled, found, expected = _trial(reader, encoder, sample)
    if not (cosine := torch.cosine_similarity(found, expected).mean()) >= LEAST_INT8_COSINE:
        raise SlidebagError(
            f"{reader.slide.path}: int8 changes the features of '{encoder.about['name']}' too much (cosine "
            f"{cosine:.3f}, under {LEAST_INT8_COSINE}). Use the precision mixed."
        )
    return compiled


def _sample(reader: TileReader, encoder: TileEncoder, count: int) -> list[Tensor]:
    """Empty if none of those tiles can be decoded."""
    return [part for each in reader.batches(reader.spread(count), 1) for part in _transformed(reader, encoder, *each)]


def _trial(reader: TileReader, encoder: TileEncoder, sample: list[Tensor]) -> tuple[Forward, Tensor, Tensor]:
    """The encoder in OpenVINO, its features of the sample, and torch's."""
    from slidebag.features.compiled import Compiled, calibrate

    expected, ceilings = calibrate(encoder, sample)
    refuse_non_finite(expected.numpy(), reader.slide.path, NON_FINITE_REMEDY)  # OpenVINO's ReLU turns NaN into 0
    compiled = Compiled(encoder, reader.grid.size, ceilings if encoder.precision == "int8" else {})
    return compiled, compiled(torch.cat(sample)), expected

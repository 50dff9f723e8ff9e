"""What computes a slide's features: OpenVINO or torch, in the narrowest format that agrees with torch in fp32."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from slidebag.errors import SlidebagError, briefly, is_explainable
from slidebag.features.family import Family
from slidebag.features.hdf5 import refuse_non_finite
from slidebag.features.tiles import TileReader

log = logging.getLogger(__name__)

CALIBRATION_SHARE, CALIBRATION_TILES = 0.01, (8, 64)  # of a slide's tiles; at least and at most
TRIAL_TILES = 4
LEAST_HALF_COSINE, LEAST_INT8_COSINE = 0.999, 0.98
NON_FINITE_REMEDY = "Check the encoder's weights, or use the precision fp32."


@dataclass(frozen=True)
class Engine:
    encode: Callable[[Tensor], Tensor]  # (B, 3, H, W) in whole grey levels -> (B, members × D)
    number_format: str


def engine_for(reader: TileReader, family: Family) -> Engine:
    """int8 is calibrated for each slide anew, so that no other slide affects its features. The rest are chosen once."""
    size, int8 = reader.grid.size, family.lead.precision == "int8"
    if size in family.engines:
        return family.engines[size]
    count = np.clip(round(CALIBRATION_SHARE * len(reader.grid.coords)), *CALIBRATION_TILES) if int8 else TRIAL_TILES
    if not (batches := [reader.transform(*each) for each in reader.batches(reader.spread(count), 1)]):
        return Engine(family.encode, "fp32")  # none of those tiles can be decoded
    if int8:
        return _in_int8(reader, family, torch.cat(batches))
    return family.engines.setdefault(size, _fastest(reader, family, torch.cat(batches)))


def _fastest(reader: TileReader, family: Family, sample: Tensor) -> Engine:
    family.lead.try_on(sample[0])
    expected = family.encode(sample)
    refuse_non_finite(expected.cpu().numpy(), reader.slide.path, NON_FINITE_REMEDY)  # OpenVINO's ReLU turns NaN into 0
    for engine in _candidates(family, reader.grid.size):
        found = engine.encode(sample)
        if engine.number_format == "fp32":
            agrees = (found - expected).norm() <= 1e-4 * expected.norm()
        else:
            width = expected.shape[1] // len(family.members)
            agrees = (
                torch.cosine_similarity(found.reshape(-1, width), expected.reshape(-1, width)).min()
                >= LEAST_HALF_COSINE
            )
        if agrees:
            return engine
        log.info("%s in %s is too far from fp32, and is not used", engine.encode, engine.number_format)
    return Engine(family.encode, "fp32")


def _candidates(family: Family, size: int) -> Iterator[Engine]:
    """The fastest first. A plug-in may branch on its input, which a conversion would not follow."""
    lead = family.lead
    compiles = lead.device.type == "cpu" and not lead.about.get("plugin") and find_spec("openvino")
    for number_format in dict.fromkeys([lead.number_format, "fp32"]):
        if compiles:
            from slidebag.features.compiled import Compiled

            try:
                yield Engine(Compiled(family, size, number_format), number_format)
            except Exception as error:  # the converter's errors share no base class
                if is_explainable(error):
                    raise
                log.info("OpenVINO cannot run '%s': %s", lead.about["name"], briefly(error))
                compiles = False
        if number_format != "fp32":
            yield Engine(partial(family.encode, number_format=number_format), number_format)


def _in_int8(reader: TileReader, family: Family, sample: Tensor) -> Engine:
    from slidebag.features.compiled import Compiled, calibrate

    expected, ceilings = calibrate(family, sample)
    refuse_non_finite(expected.numpy(), reader.slide.path, NON_FINITE_REMEDY)
    compiled = Compiled(family, reader.grid.size, "fp32", ceilings)
    if not (cosine := torch.cosine_similarity(compiled(sample), expected).mean()) >= LEAST_INT8_COSINE:
        raise SlidebagError(
            f"{reader.slide.path}: int8 changes the features of '{family.lead.about['name']}' too much (cosine "
            f"{cosine:.3f}, under {LEAST_INT8_COSINE}). Use the precision mixed."
        )
    return Engine(compiled, "int8")

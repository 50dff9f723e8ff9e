import logging
import shutil
from pathlib import Path

import torch

from slidebag.concurrency import Allocation
from slidebag.devices import lease
from slidebag.features.encoder import TileEncoder
from slidebag.features.extraction import extract
from slidebag.features.hdf5 import has_tiles
from slidebag.features.tiles import TileReader
from slidebag.files import atomic
from slidebag.models.assembly import Assembler
from slidebag.naming.slide_files import series_of
from slidebag.progress import Advance
from slidebag.steps.lineage import description, diverged
from slidebag.steps.shards import for_each_slide
from slidebag.steps.tile import open_located, stored_tiles, tiles_of
from slidebag.store.fingerprints import fingerprint
from slidebag.store.locations import location
from slidebag.store.manifests import read_manifest
from slidebag.store.specs import Features
from slidebag.store.tasks import FeatureTask

log = logging.getLogger(__name__)


def encode(task: FeatureTask, allocation: Allocation) -> None:
    spec = task.features
    if spec.tuned and diverged(spec.tuned.path):
        return
    arrays, about = Assembler(torch.device("cpu")).encoder_weights(spec)
    for key in read_manifest(task.slides):
        _adopt_series(key, spec)
    pending = [key for key in read_manifest(task.slides) if not _is_encoded(key, spec, about["sha256"])]
    if not pending:
        return
    assert spec.precision
    encoder = TileEncoder(arrays, about, spec.precision)
    del arrays
    with lease(allocation.threads, allocation.gpu) as device:
        encoder.optimized(device)

        def work(key: str, advance: Advance) -> None:
            assert spec.tiling
            with open_located(key) as slide:
                reader = TileReader(slide, tiles_of(key, slide, spec.tiling), spec, device, key)
                dropped = extract(reader, encoder, spec.path(key), key, advance)
            log.info("%s: encoded, with %d undecodable tiles dropped", slide.path, dropped)

        for_each_slide(pending, f"Encoding with {encoder.about['name']}", work)


def _is_encoded(key: str, spec: Features, weights: str) -> bool:
    """With these very weights, and on the tiles that the slide has today."""
    assert spec.tiling
    about = description(spec.path(key))
    grid = stored_tiles(key, spec.tiling) if about and about["weights_sha256"] == weights else None
    return grid is not None and has_tiles(spec.path(key), grid)


def _adopt_series(key: str, spec: Features) -> None:
    """Stores of format 1 know a DICOM series by the one file that the sheet listed."""
    if spec.path(key).exists():
        return
    for part in series_of(Path(location(key).path)):
        if (former := spec.path(fingerprint(part) + key[16:])).exists():
            with atomic(spec.path(key)) as temporary:
                shutil.copyfile(former, temporary)
            return

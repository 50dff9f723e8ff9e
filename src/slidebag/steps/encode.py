import logging
import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from slidebag.concurrency import Allocation
from slidebag.devices import lease
from slidebag.errors import listing
from slidebag.features.extraction import Pass
from slidebag.features.hdf5 import has_tiles, read_features, read_grid
from slidebag.files import atomic
from slidebag.methods.vib.gate import Gated
from slidebag.methods.vib.selection import cascade_grid
from slidebag.models.assembly import Assembler
from slidebag.naming.slide_files import series_of
from slidebag.progress import Advance
from slidebag.slides.grid import Grid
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
    """One reading of each slide serves all the task's features."""
    specs = [spec for spec in task.specs if not diverged(*(run.path for run in spec.runs))]
    if not specs:
        return
    with lease(allocation.threads, allocation.gpu) as device:
        assembler, first = Assembler(device), specs[0]
        gate = assembler.gated(first.cascade.selector) if first.cascade else None
        hashes = {spec.key: assembler.weights_hash(spec) for spec in specs}
        due = {}
        for key in read_manifest(task.slides):
            for spec in specs:
                _adopt_series(key, spec)
            grid = cache(partial(_known_tiles, key, first, gate))
            if lacking := [spec for spec in specs if not _is_encoded(spec.path(key), hashes[spec.key], grid)]:
                due[key] = {spec.key: spec.path(key) for spec in lacking}
        feeds = assembler.feeds(spec for spec in specs if any(spec.key in targets for targets in due.values()))

        def work(key: str, advance: Advance) -> None:
            assert first.tiling
            wanted = [feed for feed in feeds if any(spec.key in due[key] for spec in feed.specs)]
            with open_located(key) as slide:
                grid = _known_tiles(key, first, gate) or tiles_of(key, slide, first.tiling)
                dropped = Pass(slide, grid, wanted, key).to_files(due[key], key, advance)
            log.info("%s: encoded, with %d undecodable tiles dropped", slide.path, dropped)

        names = listing(dict.fromkeys(spec.weights.name for spec in specs if spec.weights))
        for_each_slide(list(due), f"Encoding with {names}", work)


def _known_tiles(key: str, spec: Features, gate: Gated | None) -> Grid | None:
    """Those that the slide has today, if they have been laid; or, in a cascade, the chosen ones."""
    assert spec.tiling
    if not (gate and spec.cascade and spec.screened):
        return stored_tiles(key, spec.tiling)
    grid = read_grid(path := spec.screened.path(key))
    assert grid
    return cascade_grid(gate, read_features(path), grid, spec.cascade.top_k)


def _is_encoded(path: Path, weights: str, tiles: Callable[[], Grid | None]) -> bool:
    """With these very weights, and on these tiles."""
    about = description(path)
    grid = tiles() if about and about["weights_sha256"] == weights else None
    return grid is not None and has_tiles(path, grid)


def _adopt_series(key: str, spec: Features) -> None:
    """Stores of format 1 know a DICOM series by the one file that the sheet listed."""
    if spec.path(key).exists():
        return
    for part in series_of(Path(location(key).path)):
        if (former := spec.path(fingerprint(part) + key[16:])).exists():
            with atomic(spec.path(key)) as temporary:
                shutil.copyfile(former, temporary)
            return

import logging
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import torch

from slidebag.concurrency import Allocation
from slidebag.devices import lease
from slidebag.errors import SlidebagError
from slidebag.features import hdf5
from slidebag.files import load_arrays, save_arrays
from slidebag.methods.tile_finetune.classifier import TileClassifier
from slidebag.methods.tile_finetune.pool import Chosen, Source, probe_of, training_rows, validation_rows
from slidebag.methods.tile_finetune.training import TileTrainer
from slidebag.methods.vib.end_to_end import tuning_model
from slidebag.models.assembly import Assembler, save_run
from slidebag.records import digest
from slidebag.slides.annotations import read_lesions, touched
from slidebag.steps.pixels import read_pixels, tile_offset
from slidebag.steps.runs import feature_width, parents_of, pending_runs, read_bag, scratch_folder
from slidebag.store.fingerprints import fingerprint
from slidebag.store.locations import location
from slidebag.store.manifests import read_manifest, slides_of
from slidebag.store.specs import Features, Run
from slidebag.store.tasks import TrainTask

log = logging.getLogger(__name__)


def train_tiles(task: TrainTask, allocation: Allocation) -> None:
    with lease(allocation.threads, allocation.gpu) as device:
        for spec in pending_runs(task.runs):
            _train(spec, Assembler(device))


def _train(spec: Run, assembler: Assembler) -> None:
    tuning = spec.tile_tuning
    assert tuning
    scratch, width = scratch_folder(spec), feature_width(spec)
    train, val = _sources(spec, "train", width, tuning.outlines), _sources(spec, "val", width, None)
    head = assembler.fresh(spec, width)
    assert isinstance(head, TileClassifier)
    probe = probe_of(train, assembler.trained(tuning.guide), head.marked, width, spec.seed)

    def chosen(slide: Source, trains: bool) -> Chosen:
        path, evidence = scratch / f"{digest(slide.name)}.safetensors", probe(slide.features().tiles)
        if not path.exists():
            if trains:
                rows = training_rows(slide, evidence, head.marked, tuning.top_k, [spec.seed, int(path.stem, 16)])
            else:
                rows = validation_rows(evidence, tuning.top_k // 2)
            save_arrays(
                path, {"rows": rows, "tiles": read_pixels(slide.name, spec.features, assembler.device, rows)}, {}
            )
        rows = load_arrays(path, "rows")[""]
        lesion = None if slide.lesion is None else torch.from_numpy(slide.lesion[rows])
        return Chosen(path, slide.label, evidence[rows], evidence.median(0).values, lesion)

    pools = [chosen(slide, True) for slide in train], [chosen(slide, False) for slide in val]
    model = tuning_model(spec, tuning, head, assembler)
    history = TileTrainer(model, *pools, spec.training).fit(probe, spec.seed, scratch / "epoch.pt")
    save_run(spec, model, history, None, width=width, parents=parents_of(spec))
    shutil.rmtree(scratch)


def _sources(spec: Run, part: str, width: int, outlines: str | None) -> list[Source]:
    outlined, sources = read_manifest(outlines) if outlines else {}, []
    for name, label in read_manifest(spec.split)[part]:
        lesions = [_lesion(key, spec.features, outlined.get(key)) for key in slides_of(name)] if outlined else []
        features = partial(read_bag, spec.features.paths(name), width)
        sources.append(Source(name, label, features, np.concatenate(lesions) if lesions else None))
    found = {slide.label for slide in sources if slide.lesion is not None and slide.lesion.any()}
    for slide in sources:
        if slide.label not in found and (outline := outlined.get(slides_of(slide.name)[0])):
            raise SlidebagError(
                f"No outline of a training slide of the class '{outline[1]}' holds a tile, as in "
                f"{location(outline[0]).path}. Check that outlines are in level-0 pixels, and name a lesion."
            )
    return sources


def _lesion(key: str, features: Features, outline: list[str] | None) -> np.ndarray:
    """`outline` is the key of its file and the slide's label."""
    grid = hdf5.read_grid(features.path(key))
    assert grid
    if not outline:
        return np.zeros(len(grid.coords), bool)
    path = Path(location(outline[0]).path)
    if not location(key).synthetic and fingerprint(path, whole=True) != outline[0]:
        raise SlidebagError(f"{path} has changed since this run was planned. Run the same command again.")
    left, top = tile_offset(key, features).tolist()
    lesion = touched(read_lesions(path, (left, top), outline[1]), grid.coords, grid.footprint)
    if not lesion.any():
        log.warning("%s holds no tile, so all tiles of %s count as negatives", path, location(key).path)
    return lesion

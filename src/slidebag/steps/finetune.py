import shutil
from pathlib import Path

import torch

from slidebag.devices import lease, spare_bytes
from slidebag.features.store import read_features
from slidebag.files import load_arrays, save_arrays, write_text
from slidebag.mil.bags import Bags
from slidebag.mil.training import fit
from slidebag.models.assembly import Assembler
from slidebag.plan.specs import Run
from slidebag.plan.tasks import TrainTask, read_manifest
from slidebag.steps.pixels import read_pixels
from slidebag.steps.runner import Allocation
from slidebag.steps.runs import finish, labelled, parents_of, pending_runs
from slidebag.vib.selection import choose_tiles


def run(task: TrainTask, allocation: Allocation) -> None:
    with lease(allocation.threads, allocation.gpu) as device:
        for spec in pending_runs(task.runs):
            _finetune(spec, Assembler(device), allocation)


def _finetune(spec: Run, assembler: Assembler, allocation: Allocation) -> None:
    """The chosen tiles and the last epoch wait in a scratch folder, which outlives a kill but not the run."""
    assert spec.tuning
    scratch, selector = spec.path.with_suffix(".partial"), assembler.selector(spec)
    made_from, parents = scratch / "parents.txt", parents_of(spec) or ""
    if (made_from.read_text() if made_from.exists() else "") != parents:
        shutil.rmtree(scratch, ignore_errors=True)
    write_text(made_from, parents)

    def tiles_path(key: str) -> Path:
        return scratch / f"{key}.safetensors"

    keys = [key for part in read_manifest(spec.split).values() for key, _ in part]
    for key in keys:
        if not tiles_path(key).exists():
            bag = torch.from_numpy(read_features(spec.features.path(key))).to(assembler.device)
            chosen = choose_tiles(selector, bag, spec.tuning.top_k, spec.seed, key)
            save_arrays(tiles_path(key), {"tiles": read_pixels(key, spec.features, assembler.device, chosen)}, {})
    host = torch.device("cpu")  # pixels go to the device a chunk at a time
    bags = Bags(lambda path: load_arrays(path)["tiles"], host, spare_bytes(host, allocation.memory_mb) // 2)
    train, val = labelled(spec, "train", tiles_path), labelled(spec, "val", tiles_path)
    width = read_features(spec.features.path(keys[0])).shape[1]
    model = assembler.fresh(spec, width)
    history = fit(model, bags, train, val, spec.training, spec.seed, resume=scratch / "epoch.pt")
    finish(spec, model, history, bags, width)
    shutil.rmtree(scratch)

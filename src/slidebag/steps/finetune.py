import shutil
from pathlib import Path

import torch

from slidebag.concurrency import Allocation
from slidebag.devices import lease, spare_bytes
from slidebag.files import load_arrays, save_arrays
from slidebag.methods.vib.selection import choose_tiles
from slidebag.mil.bags import Bag, Bags
from slidebag.mil.training import fit
from slidebag.models.assembly import Assembler
from slidebag.records import digest
from slidebag.steps.pixels import read_pixels
from slidebag.steps.runs import feature_width, finish, labelled, pending_runs, read_bag, scratch_folder, untrained
from slidebag.store.manifests import read_manifest
from slidebag.store.specs import Run
from slidebag.store.tasks import TrainTask


def finetune(task: TrainTask, allocation: Allocation) -> None:
    with lease(allocation.threads, allocation.gpu) as device:
        for spec in pending_runs(task.runs):
            _finetune(spec, Assembler(device), allocation)


def _finetune(spec: Run, assembler: Assembler, allocation: Allocation) -> None:
    assert spec.tuning
    scratch, selector = scratch_folder(spec), assembler.selector(spec)

    def tiles_path(name: str) -> Path:
        return scratch / f"{digest(name)}.safetensors"

    width = feature_width(spec)
    for name in (name for part in read_manifest(spec.split).values() for name, _ in part):
        if not tiles_path(name).exists():
            bag = read_bag(spec.features.paths(name), width)
            chosen = choose_tiles(selector, bag.tiles.to(assembler.device), spec.tuning.top_k, spec.seed, name)
            assert bag.coords is not None
            pixels = read_pixels(name, spec.features, assembler.device, chosen)
            save_arrays(tiles_path(name), {"tiles": pixels, "coords": bag.coords.numpy()[chosen]}, {})
    host = torch.device("cpu")  # pixels go to the device a chunk at a time
    bags = Bags(_read_chosen, host, spare_bytes(host, allocation.memory_mb) // 2)
    train, val = labelled(spec, "train", tiles_path), labelled(spec, "val", tiles_path)
    model = untrained(spec, assembler, width)
    history = fit(model, bags, train, val, spec.training, spec.seed, resume=scratch / "epoch.pt")
    finish(spec, model, history, bags, width)
    shutil.rmtree(scratch)


def _read_chosen(path: Path) -> Bag:
    return Bag(**{name: torch.from_numpy(array) for name, array in load_arrays(path).items()})

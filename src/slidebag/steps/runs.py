"""What the steps that train runs share."""

import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from slidebag.aggregators.base import AGGREGATORS
from slidebag.features import hdf5
from slidebag.files import save_arrays, write_text
from slidebag.mil.bags import Bag, Bags
from slidebag.mil.contract import BagModel
from slidebag.mil.training import History, Labelled, evaluate
from slidebag.models.assembly import Assembler, save_run
from slidebag.models.contracts import check_aggregator
from slidebag.position import counted
from slidebag.steps.lineage import current, diverged, lineage
from slidebag.steps.widths import require_width
from slidebag.store.manifests import read_manifest
from slidebag.store.specs import Run

log = logging.getLogger(__name__)


def pending_runs(runs: tuple[Run, ...]) -> Iterator[Run]:
    """The runs still to train, each locked while it is: cells with overlapping seeds are different jobs."""
    for run in counted("run", runs):
        run.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(run.path.with_name(f".{run.key}.lock")):
            if current(run.path, parents := parents_of(run)):
                continue
            log.info("%s", run.path.stem)
            if diverged(*(parent.path for parent in run.parents)):
                save_arrays(run.path, {}, {"diverged": True, "parents": parents})
            else:
                yield run


def parents_of(run: Run) -> str | None:
    bags = [*labelled(run, "train", run.training_features.paths), *labelled(run, "val", run.features.paths)]
    return lineage([*run.rests_on, *(path for paths, _ in bags for path in paths)])


def scratch_folder(run: Run) -> Path:
    """For its chosen tiles and its last epoch. It outlives a kill, but not a change to the run's parents."""
    scratch = run.path.with_suffix(".partial")
    made_from, parents = scratch / "parents.txt", parents_of(run) or ""
    if (made_from.read_text() if made_from.exists() else "") != parents:
        shutil.rmtree(scratch, ignore_errors=True)
    write_text(made_from, parents)
    return scratch


def labelled[Files](run: Run, part: str, files_of: Callable[[str], Files]) -> list[tuple[Files, Any]]:
    return [(files_of(bag), label) for bag, label in read_manifest(run.split)[part]]


def read_bag(paths: tuple[Path, ...], width: int) -> Bag:
    features, coords = zip(*map(hdf5.read_placed, paths), strict=True)
    for path, each in zip(paths, features, strict=True):
        require_width(path, each.shape[1], width)
    return Bag.of(features, None if coords[0] is None else coords)


def feature_width(run: Run) -> int:
    (first, _), *_ = labelled(run, "train", run.training_features.paths)
    return hdf5.read_shape(first[0])[1]


def untrained(run: Run, assembler: Assembler, width: int) -> BagModel:
    """A plug-in that breaks the contract could give wrong numbers and no error, so it is checked first."""
    if run.aggregator.plugin:
        check_aggregator(AGGREGATORS.chosen(run.aggregator), width, run.target, sizes=[64])
    return assembler.fresh(run, width)


def finish(run: Run, model: BagModel, history: History, bags: Bags, width: int, train: Labelled = ()) -> None:
    """Store the checkpoint, and the bag embeddings of `train`."""
    embeddings = None
    if not history.diverged and train:
        found = evaluate(model, bags, (name for name, _ in train))
        embeddings = torch.stack([each.embedding for each in found]).cpu().numpy()
    save_run(run, model, history, embeddings, width=width, parents=parents_of(run))

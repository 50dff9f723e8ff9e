"""What the `train` and `finetune` steps share."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from slidebag.errors import SlidebagError
from slidebag.features import store
from slidebag.files import save_arrays
from slidebag.mil.bags import Bags
from slidebag.mil.contract import BagModel
from slidebag.mil.training import History, Labelled, evaluate
from slidebag.models.assembly import save_run
from slidebag.plan.locations import location
from slidebag.plan.specs import Run
from slidebag.plan.tasks import read_manifest
from slidebag.steps.lineage import current, diverged, lineage

log = logging.getLogger(__name__)


def pending_runs(runs: tuple[Run, ...]) -> Iterator[Run]:
    """The runs still to train, each locked while it is: cells with overlapping seeds are different jobs."""
    for run in runs:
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
    bags = [*labelled(run, "train", run.training_features.path), *labelled(run, "val", run.features.path)]
    models = [each.path for each in (*run.parents, run.dictionary) if each]
    return lineage([*models, *(path for path, _ in bags)])


def labelled(run: Run, part: str, path_of: Callable[[str], Path]) -> Labelled:
    return [(path_of(key), label) for key, label in read_manifest(run.split)[part]]


def feature_reader(width: int) -> Callable[[Path], np.ndarray]:
    def read(path: Path) -> np.ndarray:
        features = store.read_features(path)
        if features.shape[1] != width:
            raise SlidebagError(
                f"{location(path.stem).path} has {features.shape[1]} features per tile, but other slides have {width}. "
                "Extract all of them with one encoder."
            )
        return features

    return read


def finish(run: Run, model: BagModel, history: History, bags: Bags, width: int, train: Labelled = ()) -> None:
    """Store the checkpoint, and the bag embeddings of `train`."""
    embeddings = None
    if not history.diverged and train:
        outputs = evaluate(model, bags, [path for path, _ in train])
        embeddings = torch.stack([output.embedding for output in outputs]).cpu().numpy()
    save_run(run, model, history, embeddings, width=width, parents=parents_of(run))

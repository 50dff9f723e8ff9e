"""What the `train` and `finetune` steps share."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from slidebag.errors import SlidebagError
from slidebag.evaluation.metrics import youden_threshold
from slidebag.features import store
from slidebag.files import save_arrays
from slidebag.mil.bags import Bags
from slidebag.mil.contract import BagModel
from slidebag.mil.training import History, Labelled, evaluate
from slidebag.models.assembly import save_run
from slidebag.plan.locations import location
from slidebag.plan.specs import Run
from slidebag.plan.tasks import read_manifest
from slidebag.steps.runner import diverged, intact

log = logging.getLogger(__name__)


def pending_runs(runs: tuple[Run, ...]) -> Iterator[Run]:
    """The runs still to train, each locked while it is: cells with overlapping seeds are different jobs."""
    for run in runs:
        run.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(run.path.with_name(f".{run.key}.lock")):
            if intact(run.path):
                continue
            log.info("%s", run.path.stem)
            if diverged(*(parent.path for parent in run.parents)):
                save_arrays(run.path, {}, {"diverged": True})
            else:
                yield run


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


def finish(
    run: Run, model: BagModel, history: History, bags: Bags, val: Labelled, width: int, train: Labelled = ()
) -> None:
    """Store the checkpoint, a threshold fitted on the validation slides, and the bag embeddings of `train`."""
    threshold = embeddings = None
    if not history.diverged and run.classes == 2:
        logits = torch.stack([output.logits for output in evaluate(model, bags, [path for path, _ in val])])
        scores = model.aggregator.probabilities(logits)[:, 1].cpu().numpy()
        threshold = youden_threshold(np.array([label for _, label in val]), scores)
    if not history.diverged and train:
        outputs = evaluate(model, bags, [path for path, _ in train])
        embeddings = torch.stack([output.embedding for output in outputs]).cpu().numpy()
    save_run(run, model, history, embeddings, width=width, threshold=threshold)

from functools import partial

from slidebag.concurrency import Allocation
from slidebag.devices import lease, spare_bytes
from slidebag.methods.base import method_of
from slidebag.mil.bags import Bags
from slidebag.mil.training import fit
from slidebag.models.assembly import Assembler
from slidebag.steps.runs import feature_width, finish, labelled, pending_runs, read_bag, untrained
from slidebag.store.tasks import TrainTask


def train(task: TrainTask, allocation: Allocation) -> None:
    """All the seeds and folds of a cell, with the bags loaded once."""
    with lease(allocation.threads, allocation.gpu) as device:
        bags = None
        for spec in pending_runs(task.runs):
            training = labelled(spec, "train", spec.training_features.paths)
            validation, width = labelled(spec, "val", spec.features.paths), feature_width(spec)
            bags = bags or Bags(partial(read_bag, width=width), device, spare_bytes(device, allocation.memory_mb))
            bags.keep_only(paths for paths, _ in [*training, *validation])
            model = untrained(spec, Assembler(device), width)
            method = method_of(spec)
            history = fit(model, *method.feed(bags, training, spec.seed), validation, spec.training, spec.seed)
            finish(spec, model, history, bags, width, training if method.keeps_embeddings else ())

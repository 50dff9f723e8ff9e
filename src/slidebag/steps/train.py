from slidebag.devices import lease, spare_bytes
from slidebag.features.store import read_features
from slidebag.mil.bags import Bags
from slidebag.mil.training import fit
from slidebag.models.assembly import Assembler
from slidebag.plan.tasks import TrainTask
from slidebag.steps.runner import Allocation
from slidebag.steps.runs import feature_reader, finish, labelled, pending_runs


def run(task: TrainTask, allocation: Allocation) -> None:
    """All the seeds and folds of a cell, with the bags loaded once."""
    with lease(allocation.threads, allocation.gpu) as device:
        bags = None
        for spec in pending_runs(task.runs):
            train, val = labelled(spec, "train", spec.training_features.path), labelled(spec, "val", spec.features.path)
            width = read_features(train[0][0]).shape[1]
            bags = bags or Bags(feature_reader(width), device, spare_bytes(device, allocation.memory_mb))
            bags.keep_only(path for path, _ in [*train, *val])
            model = Assembler(device).fresh(spec, width)
            history = fit(model, bags, train, val, spec.training, spec.seed)
            finish(spec, model, history, bags, width, () if spec.gate or spec.dictionary else train)

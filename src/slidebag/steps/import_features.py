from pathlib import Path

from slidebag.features.importing import import_features
from slidebag.plan.locations import location
from slidebag.plan.tasks import FeatureTask
from slidebag.steps.runner import Allocation
from slidebag.steps.shards import for_each_slide, pending_slides


def run(task: FeatureTask, allocation: Allocation) -> None:
    def work(key: str) -> None:
        import_features(Path(location(key).path), task.features.path(key))

    for_each_slide(pending_slides(task), "Importing features", work)

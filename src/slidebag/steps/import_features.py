from slidebag.features.importing import import_features
from slidebag.plan.locations import verified_path
from slidebag.plan.tasks import FeatureTask
from slidebag.progress import Advance
from slidebag.steps.runner import Allocation
from slidebag.steps.shards import for_each_slide, pending_slides


def run(task: FeatureTask, allocation: Allocation) -> None:
    def work(key: str, _: Advance) -> None:
        import_features(verified_path(key), task.features.path(key))

    for_each_slide(pending_slides(task), "Importing features", work)

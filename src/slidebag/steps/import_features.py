from slidebag.features.importing import import_features
from slidebag.progress import Advance
from slidebag.steps.lineage import current
from slidebag.steps.shards import for_each_slide
from slidebag.store.locations import verified_path
from slidebag.store.manifests import read_manifest
from slidebag.store.tasks import FeatureTask


def import_shard(task: FeatureTask) -> None:
    def work(key: str, _: Advance) -> None:
        import_features(verified_path(key), task.features.path(key))

    pending = [key for key in read_manifest(task.slides) if not current(task.features.path(key))]
    for_each_slide(pending, "Importing features", work)

"""Working through a shard so that one bad slide costs no other."""

from collections.abc import Callable

from slidebag.errors import SlidebagError, raise_all
from slidebag.plan.locations import location
from slidebag.plan.tasks import FeatureTask, read_manifest
from slidebag.progress import progress_bars
from slidebag.steps.runner import intact


def pending_slides(task: FeatureTask) -> list[str]:
    return [key for key in read_manifest(task.slides) if not intact(task.features.path(key))]


def for_each_slide(keys: list[str], title: str, work: Callable[[str], None]) -> None:
    problems = []
    with progress_bars() as progress:
        for key in progress.track(keys, description=title):
            try:
                work(key)
            except SlidebagError as error:
                problems.append(f"{error} To go on without it, list '{location(key).id}' under the cohort's `exclude`.")
    raise_all(problems)

"""Who is in a synthetic cohort. Planning needs only this; a rule makes the slides later."""

from pathlib import Path

from slidebag.cohorts.samples import Sample
from slidebag.records import digest
from slidebag.store.paths import STORE
from slidebag.store.specs import Synthetic
from slidebag.store.tasks import Task

CLASSES = {
    "detection": ["normal", "tumor"],
    "subtyping": ["ductal", "lobular"],
    "cytology": ["negative", "atypical", "low_grade", "high_grade"],
}
SPLIT_CYCLE = ["train", "test", "val", "train", "test", "train", "test", "train"]
SLIDE_BYTES = 100_000


def synthetic_folder(spec: Synthetic) -> Path:
    return STORE / "synthetic" / f"{spec.task}-{spec.key}"


def roster(spec: Synthetic) -> list[Sample]:
    """Classes take turns, and so do splits and centres within a class. A slide's recipe is its fingerprint."""
    classes, samples = CLASSES[spec.task], []
    for number in range(spec.slides):
        turn, label = divmod(number, len(classes))
        name = f"synthetic_{spec.task}_{spec.seed}_{number:03}"
        center = spec.centers[(turn + turn // len(SPLIT_CYCLE)) % len(spec.centers)]
        key = digest([spec.VERSION, name, center])
        path = synthetic_folder(spec) / f"{name}.tif"
        outline = path.with_suffix(".geojson") if spec.task == "detection" and label else None
        split = SPLIT_CYCLE[turn % len(SPLIT_CYCLE)]
        samples.append(Sample(name, key, path, SLIDE_BYTES, classes[label], name, center, split, annotation=outline))
    return samples


class SynthesizeTask(Task):
    cohort: Synthetic

    def products(self) -> list[Path]:
        return [path for sample in roster(self.cohort) for path in (sample.path, sample.annotation) if path]

"""What gets one prediction: a slide, or all of a patient's slides as one bag."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from slidebag.cohorts.samples import Sample
from slidebag.errors import listing
from slidebag.store.manifests import bag_of


@dataclass(frozen=True)
class Bagged:
    id: str  # of the slide, or of the patient
    slides: tuple[Sample, ...]  # in the order of their keys

    @property
    def key(self) -> str:
        return bag_of(slide.key for slide in self.slides)

    @property
    def label(self) -> str:
        return self.slides[0].label

    @property
    def center(self) -> str:
        return " and ".join(sorted({slide.center for slide in self.slides} - {""}))


def bagged(samples: Iterable[Sample], by_patient: bool) -> list[Bagged]:
    """In the order of their keys."""
    groups = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.key):
        groups[sample.patient if by_patient else sample.id].append(sample)
    return [Bagged(name, tuple(slides)) for name, slides in groups.items()]


def conflicts(samples: Iterable[Sample], sheet: object) -> list[str]:
    """What keeps these slides from being bagged by patient."""
    labels = {bag.id: sorted({slide.label for slide in bag.slides}) for bag in bagged(samples, by_patient=True)}
    mixed = [f"{patient} ({' and '.join(own)})" for patient, own in sorted(labels.items()) if len(own) > 1]
    message = (
        f"{sheet}: a patient is one bag with one target, but these patients' slides differ: {listing(mixed)}. "
        "Correct their rows, or list some of their slides under `exclude`."
    )
    return [message] if mixed else []

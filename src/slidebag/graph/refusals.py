"""Settings that cannot apply to a cohort."""

from slidebag.cohorts.cohort import Cohort
from slidebag.config.experiments import SHARED, Experiment
from slidebag.errors import SlidebagError


def refuse_what_cannot_apply(experiment: Experiment, cohort: Cohort) -> None:
    """In its last stage."""
    if cohort.config.features and (wanted := _needing_slides(experiment)):
        raise SlidebagError(f"{wanted[0]}, but cohort '{cohort.name}' has only imported features. Give it slides.")
    if not cohort.target.has_classes and (wanted := _needing_classes(experiment)):
        raise SlidebagError(
            f"`{wanted[0]}` needs classes, but cohort '{cohort.name}' has a {cohort.target.name} target. Remove it "
            "from that cohort's experiments."
        )


def _needing_slides(experiment: Experiment) -> list[str]:
    wanted = [
        f"`{name}: {experiment[name]}` works on pixels"
        for name in ("stain", "augment", "selector")
        if experiment[name] != SHARED[name]
    ]
    if experiment.last.method.reads_pixels:
        wanted.append("fine-tuning works on pixels")
    if (aggregator := experiment.last.aggregator).needs_coords:
        wanted.append(f"`aggregator: {aggregator.name}` needs the tiles' coordinates")
    return wanted


def _needing_classes(experiment: Experiment) -> list[str]:
    stage = experiment.last
    wanted = [f"method: {stage.kind.name}"] if stage.kind.needs_classes else []
    off = stage.overruled | {"balanced": False}
    return wanted + [name for name, value in off.items() if stage.stated.get(name, value) != value]

"""The slides that a model is scored on: its cohort's own, those corrupted, or another cohort's."""

from collections.abc import Callable
from dataclasses import dataclass

from slidebag.cohorts.cohort import Cohort
from slidebag.cohorts.samples import Sample
from slidebag.cohorts.slide_sets import SlideSet
from slidebag.cohorts.units import conflicts
from slidebag.config.schema import TestSetConfig
from slidebag.errors import SlidebagError, listing, raise_all, unknown
from slidebag.graph.graph import Graph
from slidebag.naming.slide_files import stem
from slidebag.naming.spelling import id_key, patient_key
from slidebag.records import digest
from slidebag.store.specs import Corruption
from slidebag.transforms.base import corruption_of


@dataclass(frozen=True, eq=False)
class TestSet:
    source: Cohort
    slides: SlideSet
    by_fold: list[SlideSet]
    groups: list[SlideSet]  # encoded together; they cover `slides`
    corruption: Corruption | None
    crossed: bool = False  # whether some fold trains on another's test slides


def test_set(graph: Graph, name: str, trained_on: Cohort) -> TestSet:
    config = graph.config.test_sets.get(name, TestSetConfig())
    corruption = corruption_of(config.corruption, config.severity) if config.corruption else None
    if config.cohort and config.cohort not in graph.config.cohorts:
        raise SlidebagError(f"test_sets.{name}: {unknown('cohort', config.cohort, graph.config.cohorts)}")
    source = graph.cohort(config.cohort or trained_on.name)
    if corruption and source.config.features:
        raise SlidebagError(
            f"test_sets.{name}: cohort '{source.name}' has imported features, and no pixels to corrupt."
        )
    if not config.cohort:
        if config.draw:
            raise SlidebagError(f"test_sets.{name}: `draw` samples another cohort. Name one with `cohort`.")
        if not source.tested:
            raise SlidebagError(
                f"Cohort '{source.name}' goes wholly to training and validation, so it has no test slides. Give its "
                "tables `test_sets` that name another cohort, or list only its experiment under `targets`."
            )
        return TestSet(
            source, source.tested, source.test_sets, source.test_groups, corruption, source.is_cross_validated
        )
    _check_external(name, config, source, trained_on)
    graph.external.add((trained_on, source))
    slides = _draw(name, source, trained_on, config.draw) if config.draw else source.whole
    return TestSet(source, slides, [slides] * len(trained_on.folds), [source.whole], corruption)


def _check_external(name: str, config: TestSetConfig, source: Cohort, trained_on: Cohort) -> None:
    where = f"test_sets.{name}: cohorts '{source.name}' and '{trained_on.name}'"
    if bool(source.config.features) != bool(trained_on.config.features):
        raise SlidebagError(f"{where} must both have slides, or both have imported features.")
    if source.config.target.name != trained_on.target.name:
        raise SlidebagError(f"{where} have different kinds of target. Give both a {trained_on.target.name} `target`.")
    if source.config.unit and source.config.by_patient != trained_on.config.by_patient:
        raise SlidebagError(
            f"{where} have different units, but a model is tested as it was trained. Give both one `unit`."
        )
    raise_all(conflicts(source.samples, source.config.samples) if trained_on.config.by_patient else [])
    if source.config.tiles != trained_on.config.tiles:
        raise SlidebagError(f"{where} are tiled differently. Give both the same `tiles`.")
    if shared := _shared(source, trained_on, lambda sample: {sample.content: sample.id}):
        raise SlidebagError(f"{where} share the slides {listing(shared)}. List them under `exclude` in one.")
    # A slide keeps its id when it is converted or encoded again, though not its content.
    for kind, names in ("patients", _patient_names), ("slides", lambda each: {id_key(stem(each.id)): each.id}):
        if not config.distinct_patients and (shared := _shared(source, trained_on, names)):
            raise SlidebagError(
                f"{where} share the {kind} {listing(shared)}. Exclude those slides from one, or set "
                "`distinct_patients: true` if the same ids mean different people."
            )


def _patient_names(sample: Sample) -> dict[str, str]:
    return {patient_key(name): name for name in (sample.patient, *sample.aliases)}


def _shared(source: Cohort, trained_on: Cohort, names: Callable[[Sample], dict[str, str]]) -> list[str]:
    """`names` gives what to compare a slide by, and how to show each."""
    seen = {key for sample in trained_on.development for key in names(sample)}
    return sorted({name for sample in source.samples for key, name in names(sample).items() if key in seen})


def _draw(name: str, source: Cohort, trained_on: Cohort, size: int) -> SlideSet:
    """Every bag outside the negative class, filled up to `size` with a seeded draw of negatives."""
    if not trained_on.target.has_classes:
        raise SlidebagError(f"test_sets.{name}: `draw` needs classes, which '{trained_on.name}' lacks. Remove it.")
    bags = trained_on.bags(source.samples)
    labels, negative = trained_on.values(bags), 1 if trained_on.target.positive == 0 else 0
    positives = [bag for bag, label in zip(bags, labels, strict=True) if label != negative]
    negatives = [bag for bag, label in zip(bags, labels, strict=True) if label == negative]
    if size <= len(positives):
        raise SlidebagError(
            f"test_sets.{name}: `draw` must exceed the cohort's {len(positives)} positive {trained_on.config.bags_by}s."
        )
    negatives.sort(key=lambda bag: digest([source.config.split_seed, bag.id]))
    return SlideSet(*(bag.slides for bag in [*positives, *negatives[: size - len(positives)]]))

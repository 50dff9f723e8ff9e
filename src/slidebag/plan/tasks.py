"""What each kind of job is handed, and the files that it must leave in the store."""

from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import PositiveInt

from slidebag.files import read_json
from slidebag.plan.paths import manifest_path
from slidebag.plan.roster import roster
from slidebag.plan.specs import (
    Corruption,
    Dictionary,
    Features,
    Prediction,
    Run,
    Spec,
    Strict,
    Synthetic,
    Tiling,
    Weights,
)


def read_manifest(key: str) -> Any:
    return read_json(manifest_path(key))


class Task(Spec):
    def products(self) -> list[Path]:
        raise NotImplementedError


class DrawTask(Task):
    cohort: Synthetic

    def products(self) -> list[Path]:
        return [path for sample in roster(self.cohort) for path in (sample.path, sample.annotation) if path]


class WeightsTask(Task):
    weights: Weights

    def products(self) -> list[Path]:
        return [self.weights.path]


class TileTask(Task):
    """Its VERSION is that of tissue detection. Features are kept wherever a new version lays the same tiles."""

    VERSION: ClassVar[int] = 2

    tiling: Tiling
    slides: str

    def products(self) -> list[Path]:
        return [self.tiling.path(slide) for slide in read_manifest(self.slides)]


class FeatureTask(Task):
    features: Features
    slides: str

    def products(self) -> list[Path]:
        return [self.features.path(slide) for slide in read_manifest(self.slides)]


class TrainTask(Task):
    runs: tuple[Run, ...]

    def products(self) -> list[Path]:
        return [run.path for run in self.runs]


class DictionaryTask(Task):
    dictionaries: tuple[Dictionary, ...]

    def products(self) -> list[Path]:
        return [dictionary.path for dictionary in self.dictionaries]


class PredictTask(Task):
    predictions: tuple[Prediction, ...]

    def products(self) -> list[Path]:
        return [prediction.path for prediction in self.predictions]


class Truth(Strict):
    """What is known about a slide. Only tables and figures are told this about test slides."""

    id: str
    key: str
    label: int
    class_name: str
    patient: str
    center: str
    annotation: str | None


class Scored(Strict):
    """Where one run of a cell left its results."""

    seed: int
    fold: int
    split: str
    prediction: Path
    validation: Path | None  # its prediction for the validation slides, if its threshold is fitted on them
    run: Path
    dictionary: Path | None


class Cell(Strict):
    """One row of a table: an experiment with its varied settings, on one test set."""

    experiment: str
    label: str
    method: str
    varied: dict[str, Any]
    block: dict[str, Any]  # the part of `varied` that the table sets for all its rows
    test_set: str
    cohorts: list[str]  # trained on, and tested on
    corruption: Corruption | None
    classes: list[str]
    positive: int
    crossed: bool  # whether some of its runs train on others' test slides
    tiling: Tiling | None
    features: Path  # the folder of its first run's test features
    runs: list[Scored]
    published: dict[str, float]
    truth: str  # the manifest of its test slides' Truth
    training_truth: str
    reference: int | None = None  # the cell that it is compared with


class TableOrder(Strict):
    name: str
    title: str
    notes: list[str]
    cells: list[Cell]

    @property
    def varied(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.cells for name in cell.varied))

    def describe(self, cell: Cell, without: Collection[str] = ()) -> str:
        settings = ", ".join(f"{name} {value}" for name, value in cell.varied.items() if name not in without)
        return f"{cell.label} ({settings})" if settings else cell.label


class FigureOrder(Strict):
    kind: str
    table: TableOrder


class ModelDescription(Strict):
    """What model.json says about a model."""

    experiment: str
    classes: list[str]
    positive: int = -1
    decision: Literal["argmax", "youden"]
    top_k: PositiveInt | None
    runs: list[Run]
    notes: list[str]


class ModelOrder(Strict):
    model: ModelDescription
    validation: list[Path]  # each run's prediction for its validation slides, if its threshold is fitted on them


class CohortSummary(Strict):
    name: str
    patients: int
    slides: str  # the manifest of their ids, by key
    folds: int
    counts: list[tuple[str, str, str, int]]  # part, centre, label, slides
    tiling: Tiling | None
    excluded: dict[str, str]
    notes: list[str]

    def count_table(self) -> tuple[list[str], list[list[str]]]:
        """Slides of each label in each part of the split, overall and by centre."""
        counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for part, center, label, slides in self.counts:
            counts[part, ""][label] += slides
            if center:
                counts[part, center][label] += slides
        parts, labels = [part for part, _ in counts], sorted({label for _, _, label, _ in self.counts})
        keys = sorted(counts, key=lambda key: (bool(key[1]), key[1], parts.index(key[0])))
        return ["Part", "Centre", *labels], [
            [key[0], key[1] or "all", *(str(counts[key][n]) for n in labels)] for key in keys
        ]


class ReportOrder(Strict):
    cohorts: list[CohortSummary]
    tables: list[TableOrder]
    figures: list[str]
    config: dict[str, Any]

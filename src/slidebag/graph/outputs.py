"""Named outputs, and the tasks that make them: tables, figures, models and the report."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from pydantic import PositiveInt

from slidebag.records import Strict, digest
from slidebag.store.paths import (
    FIGURES,
    MODELS,
    PREDICTIONS,
    REPORT,
    STAMPS,
    TABLES,
    VALIDATION,
    centers_path,
    classes_path,
    ensembles_path,
    sections_path,
)
from slidebag.store.specs import Choice, Corruption, Run, Tiling
from slidebag.store.tasks import Task
from slidebag.targets.base import Unit
from slidebag.targets.rules import Policy

FILES = {
    "table": [TABLES / "{}.csv", TABLES / "{}.md", TABLES / "{}.tex", PREDICTIONS / "{}.csv", VALIDATION / "{}.csv"],
    "figure": [FIGURES / "{}.png", FIGURES / "{}.pdf"],
    "model": [MODELS / "{}"],
    "report": [REPORT],
}
MODEL_FILE = re.compile(r"model\.json|\d+-[a-z]+\.safetensors|\.snakemake_timestamp|\.partial-.*")


def output_files(step: str, name: str) -> list[Path]:
    return [path.with_name(path.name.format(name)) for path in FILES[step]]


def written_files(step: str, name: str) -> list[Path]:
    """All that the output's job may write. In a model's folder, that leaves out whatever the user has put there."""
    if step == "model":
        return [path for path in sorted((MODELS / name).glob("*")) if MODEL_FILE.fullmatch(path.name)]
    further = (sections_path, centers_path, classes_path, ensembles_path) if step == "table" else ()
    return output_files(step, name) + [path(name) for path in further]


def stamp_path(step: str, name: str) -> Path:
    return STAMPS / step / f"{name}.txt"


class OutputTask(Task):
    """Too large for a rule's param, so it is handed over as a manifest."""

    STEP: ClassVar[str]

    name: str

    @cached_property
    def content(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @cached_property
    def key(self) -> str:
        return digest(self.content)

    def products(self) -> list[Path]:
        return written_files(self.STEP, self.name)


class Truth(Strict):
    """What is known about a bag. Only tables and figures are told this about test slides."""

    id: str
    key: str
    label: int | float | tuple[float, int]  # its target's value
    class_name: str  # that as text
    stratum: str
    patient: str
    center: str
    annotation: str | None
    parts: tuple[Truth, ...] = ()  # a patient's slides

    @property
    def slides(self) -> tuple[Truth, ...]:
        return self.parts or (self,)


class Fitting(Strict):
    """What a run's Rule, and its distance from the training data, are fitted on."""

    split: str
    ruled_by: Path | None  # its prediction for a part of that split, if it has a Rule
    seen: Path | None  # the profile of its cohort's training and validation slides


class Scored(Fitting):
    """Where one run of a cell left its results."""

    seed: int
    fold: int
    prediction: Path
    validation: Path  # its prediction for the validation slides
    whole: Path | None  # and for all the cell's test slides, unless some run has trained on those
    tested: Path | None  # their profile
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
    target: Choice
    unit: Unit
    policy: Policy | None  # if a Rule is fitted
    crossed: bool  # whether some of its runs train on others' test slides
    tiling: Tiling | None
    placed: bool  # whether its tiles' places are known: it has slides, perhaps behind imported features
    cascade: bool
    features: Path  # the folder of its first run's test features
    runs: list[Scored]
    published: dict[str, float]
    truth: str  # the manifest of its test slides' Truth
    training_truth: str
    validation_truth: str
    reference: int | None = None  # the cell that it is compared with


class TableTask(OutputTask):
    STEP = "table"

    title: str
    notes: list[str]
    cells: list[Cell]

    @property
    def varied(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.cells for name in cell.varied))

    def describe(self, cell: Cell, without: Collection[str] = ()) -> str:
        settings = ", ".join(f"{name} {value}" for name, value in cell.varied.items() if name not in without)
        return f"{cell.label} ({settings})" if settings else cell.label


class FigureTask(OutputTask):
    STEP = "figure"

    kind: str
    table: TableTask


class ModelDescription(Policy):
    """What model.json says about a model."""

    experiment: str
    target: Choice
    unit: Unit = "slide"
    top_k: PositiveInt | None
    runs: list[Run]
    notes: list[str]


class ModelTask(OutputTask):
    STEP = "model"

    model: ModelDescription
    policy: Policy | None
    fittings: list[Fitting]  # one for each run


class CohortSummary(Strict):
    name: str
    patients: int
    slides: str  # the manifest of their ids, by key
    folds: int
    counts: list[tuple[str, str, str, int]]  # part, centre, stratum, slides
    tiling: Tiling | None
    excluded: dict[str, str]
    notes: list[str]
    labels: list[str]  # those of the notes that say what the data is; the rest are warnings

    def count_table(self) -> tuple[list[str], list[list[str]]]:
        """Slides of each stratum in each part of the split, overall and by centre."""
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


class ReportTask(OutputTask):
    STEP = "report"

    cohorts: list[CohortSummary]
    tables: list[TableTask]
    figures: list[str]
    config: dict[str, Any]

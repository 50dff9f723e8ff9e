"""Named outputs: tables, figures, models and the report. Each is an order, and the jobs that it waits for."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from slidebag.plan.cohort import Cohort
from slidebag.plan.given_splits import PARTS
from slidebag.plan.graph import Graph
from slidebag.plan.jobs import Job
from slidebag.plan.paths import (
    FIGURES,
    MODELS,
    ORDERS,
    PREDICTIONS,
    RECEIPTS,
    REPORT,
    TABLES,
    centers_path,
    sections_path,
)
from slidebag.plan.specs import Strict, digest
from slidebag.plan.tasks import CohortSummary

Key = tuple[str, str]  # the kind of output, and its name
FILES = {
    "table": [TABLES / "{}.csv", TABLES / "{}.md", TABLES / "{}.tex", PREDICTIONS / "{}.csv"],
    "figure": [FIGURES / "{}.png", FIGURES / "{}.pdf"],
    "model": [MODELS / "{}"],
    "report": [REPORT],
}
MODEL_FILE = re.compile(r"model\.json|\d+-[a-z]+\.safetensors|\.snakemake_timestamp|\.partial-.*")


@dataclass(frozen=True)
class Output:
    order: Strict
    jobs: list[Job]
    files: list[Path] = field(default_factory=list)  # other named outputs that it reads

    @cached_property
    def content(self) -> dict:
        return self.order.model_dump(mode="json")

    @cached_property
    def key(self) -> str:
        return digest(self.content)


def output_files(kind: str, name: str) -> list[Path]:
    return [path.with_name(path.name.format(name)) for path in FILES[kind]]


def stamp_path(kind: str, name: str) -> Path:
    return ORDERS / kind / f"{name}.txt"


def receipt_path(kind: str, name: str) -> Path:
    return RECEIPTS / kind / f"{name}.json"


def written_files(kind: str, name: str) -> list[Path]:
    """All that the output's job may write. In a model's folder, that leaves out whatever the user has put there."""
    if kind == "model":
        return [path for path in sorted((MODELS / name).glob("*")) if MODEL_FILE.fullmatch(path.name)]
    return output_files(kind, name) + ([sections_path(name), centers_path(name)] if kind == "table" else [])


def cohort_summary(graph: Graph, cohort: Cohort) -> CohortSummary:
    """An external cohort has no folds; of several, the first stands for all."""
    fold = cohort.folds[0] if cohort.is_split else None
    parts = {part: getattr(fold, part) for part in PARTS} if fold else {"all": cohort.samples}
    counts = Counter((part, sample.center, sample.label) for part, samples in parts.items() for sample in samples)
    return CohortSummary(
        name=cohort.name,
        patients=len({sample.patient for sample in cohort.samples}),
        slides=graph.manifest({sample.key: sample.id for sample in cohort.samples}),
        folds=len(cohort.folds) if fold else 0,
        counts=[(*key, count) for key, count in counts.items()],
        tiling=None if cohort.config.features else cohort.config.tiles,
        excluded=cohort.excluded,
        notes=cohort.notes,
    )

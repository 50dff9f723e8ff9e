"""The config's schema. config/README.md describes every key."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from slidebag.errors import SlidebagError, unknown
from slidebag.plan import specs
from slidebag.plan.specs import Share, Strict
from slidebag.plan.yaml_files import typed, with_includes


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f"'{name}' names a file: use only letters, digits, '_', '.' and '-'.")
    return name


Model = TypeVar("Model", bound=Strict)
Name = Annotated[str, AfterValidator(_file_name)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Values = Annotated[list[Any], Field(min_length=1)] | str  # the values themselves, or the name of a sweep
Column = Literal["slide_id", "path", "label", "patient_id", "split", "center", "mpp", "annotation", "tissue"]


class CohortConfig(Strict):
    samples: UserPath | None = None
    synthetic: specs.Synthetic | None = None
    clinical: UserPath | None = None
    columns: dict[Column, str] = {}
    slides: UserPath | None = None
    features: UserPath | None = None
    tiles: specs.Tiling = specs.Tiling()
    classes: list[str] | None = None
    relabel: dict[str, str | None] = {}
    missing: Literal["error", "exclude"] = "error"
    exclude: Annotated[list[str], OneOrMore] = []
    splits: Annotated[list[UserPath], OneOrMore] = []
    folds: int | None = Field(default=None, ge=2, le=100)
    test_fraction: Share | None = None
    holdout_center: Annotated[list[str], OneOrMore] = []
    val_fraction: Share = 0.15
    split_seed: int = 0
    note: str | None = None
    published_slides: PositiveInt | None = None

    @model_validator(mode="after")
    def _choose_one(self) -> Self:
        if (self.samples is None) == (self.synthetic is None):
            raise ValueError("give `samples`, the path of the sample sheet (or `synthetic` in its place).")
        schemes = [name for name in ("splits", "folds", "test_fraction", "holdout_center") if getattr(self, name)]
        if len(schemes) > 1:
            raise ValueError(f"{' and '.join(schemes)} each decide the split: keep one.")
        return self


class Normalization(Strict):
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class Settings(Strict):
    """All that an experiment can set or a table can vary. None leaves a setting to the parent or the default."""

    cohort: str | None = None
    encoder: str | None = None
    weights: UserPath | None = None
    encoder_args: dict[str, Annotated[bool | int | float | str, BeforeValidator(typed)]] | None = None
    normalization: Normalization | None = None
    precision: specs.Precision | None = None
    stain: specs.Stain | None = None
    augment: specs.Augmentation | None = None
    seeds: Annotated[int, Field(ge=1, le=100)] | Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    decision: Literal["argmax", "youden"] | None = None

    aggregator: specs.Aggregator | None = None
    recipe: Literal["default", "vib"] | None = None
    loss: Literal["ce", "bce"] | None = None
    width: PositiveInt | None = None
    attention_width: PositiveInt | None = None
    gated: bool | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    instance_weight: NonNegativeFloat | None = None
    subtyping: bool | None = None
    landmarks: PositiveInt | None = None
    pseudo_bags: PositiveInt | None = None
    distillation: specs.Distillation | None = None

    epochs: PositiveInt | None = None
    lr: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    optimizer: specs.Optimizer | None = None
    betas: tuple[Share, Share] | None = None
    schedule: specs.Schedule | None = None
    balanced: bool | None = None
    patience: PositiveInt | None = None

    beta: NonNegativeFloat | None = None
    prior: Share | None = None
    top_k: PositiveInt | None = None
    selection: Literal["gate", "random"] | None = None
    backbone_lr: PositiveFloat | None = None
    trainable_blocks: PositiveInt | None = None
    clusters: PositiveInt | None = None

    @property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None and name in Settings.model_fields}


class ExperimentConfig(Settings):
    parent: str | None = Field(default=None, alias="from")
    method: specs.Method | None = None


class TestSetConfig(Strict):
    cohort: str | None = None
    distinct_patients: bool = False
    draw: PositiveInt | None = None
    corruption: Annotated[list[specs.CorruptionName], OneOrMore] = []
    severity: int = Field(default=2, ge=1, le=5)

    @model_validator(mode="after")
    def _severity_of_something(self) -> Self:
        if "severity" in self.model_fields_set and not self.corruption:
            raise ValueError("`severity` has no effect without `corruption`. Name one, or remove it.")
        return self


class Published(Settings):
    """A paper's values for the cell with this experiment and these settings."""

    experiment: str
    values: dict[Literal["auc", "f1", "accuracy", "precision", "recall"], float]


class Row(Strict):
    experiment: str
    label: str | None = None
    set: Settings = Settings()
    vary: dict[str, Values] = {}


class TableConfig(Strict):
    rows: list[Annotated[Row, BeforeValidator(lambda row: {"experiment": row} if isinstance(row, str) else row)]] = (
        Field(min_length=1)
    )
    set: Settings = Settings()
    vary: dict[str, Values] = {}
    test_sets: Annotated[list[str], OneOrMore] = Field(default=["test"], min_length=1)
    title: str | None = None
    published: list[Published] = []


class FigureConfig(Strict):
    kind: Literal["bars", "severity", "selection", "tsne", "attention", "corruptions"]
    table: str | None = None
    experiment: str | None = None

    @model_validator(mode="after")
    def _has_its_subject(self) -> Self:
        needed, unused = ("table", "experiment") if self.kind in ("bars", "severity") else ("experiment", "table")
        if not getattr(self, needed) or getattr(self, unused):
            raise ValueError(f"a '{self.kind}' figure takes `{needed}`, and no `{unused}`.")
        return self


class Config(Strict):
    cohorts: dict[Name, CohortConfig] = Field(min_length=1)
    experiments: dict[Name, ExperimentConfig] = Field(min_length=1)
    test_sets: dict[Name, TestSetConfig] = {}
    sweeps: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    tables: dict[Name, TableConfig] = {}
    figures: dict[Name, FigureConfig] = {}
    targets: Annotated[list[str], OneOrMore] | None = None


def validated(model: type[Model], data: Any, where: str) -> Model:
    """`data` as a `model`, or an error with one line for each thing wrong."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise SlidebagError("\n".join(dict.fromkeys(_explain(item, where) for item in error.errors()))) from error


def _explain(error: Any, where: str) -> str:
    parts = [str(part) for part in error["loc"] if not re.search(r"[\[\]]|^constrained-", str(part))]
    place = f"{where}: {'.'.join(parts)}" if parts else where
    if error["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        return f"{place}: {unknown('name', error['input'], choices)}"
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}"
    if error["type"] == "missing":
        return f"{place}: this key is required."
    return f"{place}: {error['msg'].lower()}, but is {error['input']!r}."


def load_config(data: dict[str, Any], where: str = "config") -> Config:
    return validated(Config, with_includes(data), where)

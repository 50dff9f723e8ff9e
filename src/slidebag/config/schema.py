"""The config's schema. config/README.md describes every key."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from slidebag.aggregators.base import AGGREGATORS, Aggregator
from slidebag.config.inheritance import SCHEMES, with_parents
from slidebag.config.options import (
    check_declaration,
    chosen_target,
    components_with_options,
    known_figure,
    known_loss,
    known_recipe,
    or_none,
    owners,
    typed_option,
)
from slidebag.config.yaml_files import typed, with_includes
from slidebag.encoders.base import Encoder
from slidebag.errors import unknown
from slidebag.methods.base import METHODS
from slidebag.plugins import use_plugins
from slidebag.records import Share, Strict, validated
from slidebag.store import specs
from slidebag.targets.base import TARGETS, Target, Unit
from slidebag.targets.rules import Decision
from slidebag.transforms.base import AUGMENTATIONS, CORRUPTERS, STAINS


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f"'{name}' names a file: use only letters, digits, '_', '.' and '-'.")
    return name


def _as_written(target: Target) -> dict[str, Any]:
    return {"kind": target.name} | target.model_dump(exclude_defaults=True)


Name = Annotated[str, AfterValidator(_file_name)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Values = Annotated[list[Any], Field(min_length=1)] | str  # the values themselves, or the name of a sweep
Column = Literal["slide_id", "path", "label", "patient_id", "split", "center", "mpp", "annotation", "tissue"]


class CohortConfig(Strict):
    parent: str | None = Field(default=None, alias="from")
    samples: UserPath | None = None
    synthetic: specs.Synthetic | None = None
    clinical: UserPath | None = None
    columns: dict[Column, str] = {}
    slides: UserPath | None = None
    features: UserPath | None = None
    tiles: specs.Tiling = specs.Tiling()
    target: Annotated[Target, BeforeValidator(chosen_target), PlainSerializer(_as_written)] = TARGETS.default()
    unit: Unit | None = None
    classes: list[str] | None = None
    relabel: dict[str, str | None] = {}
    missing: Literal["error", "exclude"] = "error"
    exclude: Annotated[list[str], OneOrMore] = []
    splits: Annotated[list[UserPath], OneOrMore] = []
    folds: int | None = Field(default=None, ge=2, le=100)
    group_folds: Literal["center", "centre"] | None = None
    test_fraction: float | None = Field(default=None, ge=0, lt=1)
    holdout_center: Annotated[list[str], OneOrMore] = []
    val_fraction: Share = 0.15
    split_seed: int = 0
    note: str | None = None
    published_slides: PositiveInt | None = None

    @model_validator(mode="after")
    def _choose_one(self) -> Self:
        if (self.samples is None) == (self.synthetic is None):
            raise ValueError("give `samples`, the path of the sample sheet (or `synthetic` in its place).")
        schemes = [name for name in SCHEMES if getattr(self, name) not in (None, [])]
        if len(schemes) > 1 and schemes != ["folds", "group_folds"]:
            raise ValueError(f"{' and '.join(schemes)} each decide the split: keep one.")
        return self

    @model_validator(mode="after")
    def _fits_its_target(self) -> Self:
        target = self.target
        if self.synthetic and target != TARGETS.default():
            raise ValueError("a synthetic cohort has only its own classes. Remove `target`.")
        if self.classes and not target.has_classes:
            raise ValueError(f"a {target.name} target has no classes. Remove `classes`.")
        if target.unit and self.unit not in (None, target.unit):
            raise ValueError(f"a {target.name} target is always by {target.unit}. Remove `unit`.")
        if target.columns["label"] and "label" in self.columns:
            raise ValueError("`target` and `columns.label` each name the column to predict: keep one.")
        return self

    @property
    def headers(self) -> dict[str, str]:
        """The user's own, for each column that has one."""
        return {str(column): name for column, name in [*self.columns.items(), *self.target.columns.items()] if name}

    @property
    def bags_by(self) -> Unit:
        return self.unit or self.target.unit or "slide"

    @property
    def by_patient(self) -> bool:
        return self.bags_by == "patient"


class NormalizationConfig(Strict):
    mean: tuple[float, float, float]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]

    @model_validator(mode="after")
    def _on_a_scale_of_one(self) -> Self:
        if max(*self.mean, *self.std) > 1:
            raise ValueError("mean and std are on a scale of 0 to 1. Divide them by 255.")
        return self


def _normalization(value: Any) -> Any:
    """A name, a mapping, or the six numbers of a command line."""
    if isinstance(value, str) and (name := value.strip().lower()) in NORMALIZATIONS:
        return NORMALIZATIONS[name]
    if isinstance(value, str):
        if len(numbers := re.findall(r"\d*\.?\d+", value)) != 6:
            raise ValueError(f"give {' or '.join(NORMALIZATIONS)}, or three values of `mean` and three of `std`.")
        value = dict(zip(NormalizationConfig.model_fields, (numbers[:3], numbers[3:]), strict=True))
    return value if value is None else NormalizationConfig.model_validate(value)


OWN = "own"
NORMALIZATIONS = {
    OWN: OWN,
    "imagenet": NormalizationConfig(mean=Encoder.normalization[0], std=Encoder.normalization[1]),
}


class Settings(Strict):
    """All that an experiment can set or a table can vary. None leaves a setting to the parent or the default."""

    model_config = ConfigDict(extra="allow")

    cohort: str | None = None
    encoder: str | None = None
    weights: UserPath | None = None
    encoder_args: dict[str, Annotated[bool | int | float | str, BeforeValidator(typed)]] | None = None
    normalization: Annotated[NormalizationConfig | str | None, BeforeValidator(_normalization)] = None
    pooling: specs.Pooling | None = None
    input_size: int | None = Field(default=None, ge=16, le=4096)
    selector: str | None = None
    precision: specs.Precision | None = None
    stain: Annotated[str, or_none(STAINS)] | None = None
    augment: Annotated[str, or_none(AUGMENTATIONS)] | None = None
    seeds: Annotated[int, Field(ge=1, le=100)] | Annotated[list[NonNegativeInt], Field(min_length=1)] | None = None
    decision: Decision | None = None
    calibrate: bool | None = None

    aggregator: Annotated[str, AfterValidator(AGGREGATORS.known)] | None = None
    recipe: Annotated[str, AfterValidator(known_recipe)] | None = None
    loss: Annotated[str, AfterValidator(known_loss)] | None = None

    epochs: PositiveInt | None = None
    lr: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    optimizer: specs.Optimizer | None = None
    betas: tuple[Share, Share] | None = None
    schedule: specs.Schedule | None = None
    balanced: bool | None = None
    patience: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        """Any other key is the option of an aggregator or a method."""
        if not isinstance(data, dict):
            return data
        options = [key for key in data if key not in cls.known_keys()]
        if strangers := [key for key in options if not any(owners(key))]:
            known = [*cls.known_keys(), *(name for each in components_with_options() for name in each.model_fields)]
            raise ValueError(" ".join(unknown("key", key, known) for key in strangers))
        return data | {key: typed_option(key, data[key]) for key in options if data[key] is not None}

    @property
    def stated(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in Settings.model_fields} | (self.model_extra or {})
        return {name: value for name, value in settings.items() if value is not None}


class ExperimentConfig(Settings):
    parent: str | None = Field(default=None, alias="from")
    method: Annotated[str, AfterValidator(METHODS.known)] | None = None


class TestSetConfig(Strict):
    cohort: str | None = None
    distinct_patients: bool = False
    draw: PositiveInt | None = None
    corruption: Annotated[list[Annotated[str, AfterValidator(CORRUPTERS.known)]], OneOrMore] = []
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


OF_AN_EXPERIMENT = ("selection", "tsne", "attention", "corruptions")


class FigureConfig(Strict):
    kind: Annotated[str, known_figure("bars", "severity", *OF_AN_EXPERIMENT)]
    table: str | None = None
    experiment: str | None = None

    @model_validator(mode="after")
    def _has_its_subject(self) -> Self:
        needed, unused = ("experiment", "table") if self.kind in OF_AN_EXPERIMENT else ("table", "experiment")
        if not getattr(self, needed) or getattr(self, unused):
            raise ValueError(f"a '{self.kind}' figure takes `{needed}`, and no `{unused}`.")
        return self


class Plugins(Strict):
    plugins: Annotated[list[UserPath], OneOrMore] = []


class Config(Plugins):
    cohorts: dict[Name, CohortConfig] = Field(min_length=1)
    experiments: dict[Name, ExperimentConfig] = Field(min_length=1)
    test_sets: dict[Name, TestSetConfig] = {}
    sweeps: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    tables: dict[Name, TableConfig] = {}
    figures: dict[Name, FigureConfig] = {}
    targets: Annotated[list[str], OneOrMore] | None = None

    def family(self, cohort: str) -> list[str]:
        """The cohorts that `from` links it to, itself among them."""

        def root(name: str) -> str:
            return root(parent) if (parent := self.cohorts[name].parent) else name

        return [name for name in self.cohorts if root(name) == root(cohort)]


def load_config(data: dict[str, Any], where: str = "config") -> Config:
    """This runs its plug-ins, whose components the rest of it may name."""
    data = with_includes(data)
    use_plugins(validated(Plugins, {"plugins": data.get("plugins", [])}, where).plugins)
    for aggregator in AGGREGATORS.supplied.values():
        check_aggregator_settings(aggregator)
    return validated(Config, with_parents(data, where), where)


@cache
def check_aggregator_settings(aggregator: type[Aggregator]) -> None:
    check_declaration(aggregator, {*ExperimentConfig.known_keys(), *Published.known_keys()})

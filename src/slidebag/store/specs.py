"""Frozen descriptions of results.

A spec holds only what changes its result, so its hash can name the file: equal specs share one file, and a stale
file cannot be mistaken for a fresh one. Raise a spec's VERSION when a change to the code changes its result.
"""

from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from slidebag.records import Strict, digest, slug
from slidebag.store.manifests import slides_of
from slidebag.store.paths import MASKS, STORE

Precision = Literal["mixed", "fp32", "int8"]
Pooling = Literal["class", "class_mean"]  # the class token; or that, joined to the mean of the patch tokens
Optimizer = Literal["adam", "adamw", "lookahead_radam"]
Schedule = Literal["constant", "cosine", "halfway", "steps"]


class Spec(Strict):
    VERSION: ClassVar[int] = 1

    @property
    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).model_fields}

    @cached_property
    def key(self) -> str:
        return digest([type(self).__name__, self.VERSION, _stated(self.hashed())])

    def hashed(self) -> dict[str, Any]:
        return {name: _as_hashed(value) for name, value in self.fields.items()}

    def plugins(self) -> set[str]:
        """The content of each plug-in that it rests on."""
        parts = [part for value in self.fields.values() for part in (value if isinstance(value, tuple) else [value])]
        own = {plugin} if (plugin := self.fields.get("plugin")) else set()
        return own.union(*(part.plugins() for part in parts if isinstance(part, Spec)))

    def but(self, **changes: Any) -> Self:
        return type(self)(**self.fields | changes)


def _as_hashed(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_as_hashed(item) for item in value]
    return value.key if isinstance(value, Spec) else value


def _stated(fields: dict[str, Any]) -> dict[str, Any]:
    """A field that is None is no part of a key, so a new field changes no old key."""
    return {name: value for name, value in fields.items() if value is not None}


class Choice(Spec):
    """A component, with the options chosen for it. It is data, so that reading a spec loads no code."""

    name: str
    options: dict[str, Any] = Field(default_factory=dict)
    version: int | None = None  # past the first
    plugin: str | None = None  # the content of the plug-in that defines it

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    def __str__(self) -> str:
        return self.name

    @cached_property
    def key(self) -> str:
        """Its name, if that says everything."""
        return digest(_stated(self.fields)) if self.options or self.version or self.plugin else self.name


class Tiling(Spec):
    mpp: PositiveFloat = 0.5
    size: int = Field(default=256, ge=32, le=4096)
    overlap: int = Field(default=0, ge=0)
    tolerance: float = Field(default=0.05, ge=0, le=0.25)
    tissue: Literal["solid", "cytology"] = "solid"

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if self.overlap > self.size * 0.9:
            raise ValueError(f"overlap is in pixels and may be at most 90% of size ({self.size}).")
        return self

    @cached_property
    def name(self) -> str:
        return slug(f"{self.mpp:g}um", f"{self.size}px", self.key)

    def path(self, slide: str) -> Path:
        return STORE / "tiles" / self.name / f"{slide}.h5"

    def mask_path(self, slide: str, slide_id: str) -> Path:
        return MASKS / self.name / f"{slug(slide_id)}-{slide[:6]}{slide[16:]}.jpg"


class Weights(Spec):
    """A pretrained encoder: a name, and the fingerprint of a local checkpoint if it does not come from the hub."""

    name: str
    definition: str | None = None  # what its component declares
    plugin: str | None = None
    checkpoint: str | None = None
    arguments: dict[str, bool | int | float | str] | None = None
    normalization: tuple[tuple[float, float, float], tuple[float, float, float]] | None = None
    pooling: Pooling | None = None
    input_size: int | None = None

    @property
    def path(self) -> Path:
        return STORE / "weights" / f"{slug(self.name)}-{self.key}.safetensors"


class Corruption(Spec):
    names: tuple[str, ...]
    severity: int
    versions: tuple[int, ...] | None = None  # once any of them is past its first


class Normalizer(Spec):
    """A learned stain normaliser. `slides` names the manifest of the training slides that it learns from."""

    stain: Choice
    tiling: Tiling
    slides: str
    critic: Weights | None = None

    @property
    def path(self) -> Path:
        return STORE / "stains" / f"{self.stain}-{self.key}.safetensors"


class Cascade(Spec):
    """Only the `top_k` tiles of each slide that a stage-1 run chooses, on an encoder of its own."""

    selector: Run
    top_k: int


class Features(Spec):
    """One feature file per slide. Without `weights`, the files come from another tool."""

    tiling: Tiling | None = None
    weights: Weights | None = None
    tuned: Run | None = None
    precision: Precision | None = None
    corruption: Corruption | None = None
    stain: Choice | None = None
    normalizer: Normalizer | None = None  # if that stain is learned
    augment: Choice | None = None
    cascade: Cascade | None = None

    @cached_property
    def encoder(self) -> Features:
        """The part that decides the network."""
        return Features(weights=self.weights, tuned=self.tuned, precision=self.precision)

    @cached_property
    def screened(self) -> Features | None:
        """In a cascade, the features by which its tiles are chosen."""
        return self.cascade.selector.features.but(corruption=self.corruption) if self.cascade else None

    @property
    def of_all_tiles(self) -> Features:
        return self.screened or self

    @property
    def runs(self) -> list[Run]:
        """Those that it is made with."""
        return [run for run in (self.tuned, self.cascade and self.cascade.selector) if run]

    def recipe(self, weights: str) -> str:
        """What features that are interchangeable share. `weights` is their hash, wherever they came from."""
        assert self.weights
        return digest([self.but(weights=self.weights.but(checkpoint=None)).key, weights])

    @cached_property
    def folder(self) -> Path:
        name = self.weights.name if self.weights else "imported"
        traits = self.tuned and "tuned", self.corruption and "corrupted", self.stain, self.augment
        return STORE / "features" / f"{slug(name, *traits, self.cascade and 'cascade')}-{self.key}"

    def path(self, slide: str) -> Path:
        return self.folder / f"{slide}.h5"

    def paths(self, bag: str) -> tuple[Path, ...]:
        return tuple(map(self.path, slides_of(bag)))


def milestones(epochs: int) -> list[int]:
    """Of the schedule `steps`: 15 and 25 of 30. Under three epochs there is no room for three rates."""
    return [epochs // 2, epochs * 5 // 6] if epochs > 2 else []


class Training(Spec):
    epochs: PositiveInt
    lr: float
    weight_decay: float
    optimizer: Optimizer
    betas: tuple[float, float]
    schedule: Schedule
    balanced: bool
    patience: int | None = None
    slides_per_step: int | None = None  # more than one
    warm_up: bool | None = None  # whether the learning rate rises from zero through the first epoch
    averaged: bool | None = None  # whether checkpoints are a moving average of the weights
    classifier_rate: float | None = None  # how many times as fast as the rest the classifier's last layer learns

    def hashed(self) -> dict[str, Any]:
        """In format 1 the milestones were fixed. Its runs keep their files where that made no difference."""
        scaled = self.schedule == "steps" and milestones(self.epochs) not in ([], [15, 25])
        return super().hashed() | {"milestones": milestones(self.epochs) if scaled else None}


class Gate(Spec):
    beta: float
    prior: float


class Tuning(Spec):
    """Stage 2. `selector` is the stage-1 run that ranks the tiles; without it they are drawn at random."""

    selector: Run | None = None
    top_k: int
    backbone_lr: float
    trainable_blocks: int
    augment: Choice | None = None  # in place of the paper's
    lora_rank: int | None = None


class TileTuning(Spec):
    """Fine-tuning on single tiles. `guide` is the run whose evidence chooses them."""

    guide: Run
    top_k: int
    backbone_lr: float
    trainable_blocks: int
    augment: Choice
    negative: int | None = None  # the class whose slides show none of the others
    outlines: str | None = None  # the manifest of each training slide's outline and label, if those label the tiles
    lora_rank: int | None = None


class Dictionary(Spec):
    run: Run
    clusters: int

    @property
    def path(self) -> Path:
        return STORE / "dictionaries" / f"k{self.clusters}-{self.key}.safetensors"


class Run(Spec):
    """One model: one seed on one fold. `split` names the manifest of its training and validation bags."""

    seed: int
    split: str
    target: Choice  # its options are the network's `outputs`, the `loss`, and whatever else its objective takes
    features: Features
    aggregator: Choice
    training: Training
    method: Choice | None = None  # beyond the baseline, with those of its options that the parts below do not hold
    augment: Choice | None = None
    gate: Gate | None = None
    tuning: Tuning | None = None
    tile_tuning: TileTuning | None = None
    dictionary: Dictionary | None = None

    def hashed(self) -> dict[str, Any]:
        """Under the names of format 1, whose runs thus keep their files."""
        fields, target = super().hashed(), dict(self.target.options)
        choices = {role: getattr(self, role) for role in ("target", "aggregator", "method")}
        for role, choice in choices.items():
            fields[role] = [choice.version, choice.plugin] if choice and (choice.version or choice.plugin) else None
        if self.method and self.method.options:
            fields["method"] = self.method.key
        fields["classes"] = target.pop("outputs")
        head = {"aggregator": self.aggregator.name} | self.aggregator.options | target
        return fields | {"head": digest(["Head", 1, head])}

    @property
    def training_features(self) -> Features:
        """Augmentation applies to the training slides alone."""
        return self.features.but(augment=self.augment) if self.augment else self.features

    @property
    def scored_features(self) -> Features:
        """What it predicts from. A classifier of tiles reads those of its own encoder, as the stage after it does."""
        return self.features.but(tuned=self) if self.tile_tuning else self.features

    @property
    def guide(self) -> Run | None:
        """The run that chooses the tiles whose pixels this one trains on."""
        if self.tile_tuning:
            return self.tile_tuning.guide
        return self.tuning.selector if self.tuning else None

    @cached_property
    def name(self) -> str:
        return slug(self.dictionary.run.name if self.dictionary else self.aggregator, self.method)

    @property
    def path(self) -> Path:
        return STORE / "runs" / f"{self.name}-seed{self.seed}-{self.key}.safetensors"

    @property
    def parents(self) -> list[Run]:
        """The runs that this one builds on. If one of them diverged, so has this."""
        runs = *self.features.runs, self.guide, self.dictionary and self.dictionary.run
        return [run for run in runs if run]

    @property
    def rests_on(self) -> list[Path]:
        """The stored results, features aside, that it was made from."""
        return [each.path for each in (*self.parents, self.dictionary) if each]


class Prediction(Spec):
    """A run's output on the bags in the manifest `slides`, which holds no labels."""

    VERSION: ClassVar[int] = 3

    run: Run
    slides: str
    corruption: Corruption | None = None
    top_k: int | None = None
    placed: bool | None = None  # whether imported features have slides, on which their tile scores are then kept
    bare: bool | None = None  # without tile scores, which nothing shows for training and validation bags

    @cached_property
    def features(self) -> Features:
        clean = self.run.scored_features
        return clean.but(corruption=self.corruption) if self.corruption else clean

    @property
    def path(self) -> Path:
        return STORE / "predictions" / f"{self.run.name}-seed{self.run.seed}-{self.key}.safetensors"


class Profile(Spec):
    """The mean feature of each slide in the manifest `slides`."""

    features: Features
    slides: str

    @property
    def path(self) -> Path:
        return STORE / "profiles" / f"{self.key}.safetensors"


class Synthetic(Spec):
    """A cohort that slidebag makes up."""

    VERSION = 2

    task: Literal["detection", "subtyping", "cytology"] = "detection"
    slides: int = Field(default=64, ge=8, le=10_000)
    centers: tuple[Literal["A", "B", "C", "D"], ...] = Field(default=("A", "B"), min_length=1)
    seed: int = Field(default=0, ge=0)

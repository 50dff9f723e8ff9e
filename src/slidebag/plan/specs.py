"""Frozen descriptions of results.

A spec holds only what changes its result, so its hash can name the file: equal specs share one file, and a stale
file cannot be mistaken for a fresh one. Raise a spec's VERSION when a change to the code changes its result.
"""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from slidebag.errors import unknown
from slidebag.plan.paths import MASKS, STORE

Aggregator = Literal["mean", "max", "abmil", "clam_sb", "dsmil", "transmil", "dtfd"]
Method = Literal["baseline", "vib", "finetune", "retrain", "ibmil"]
Distillation = Literal["maxs", "maxmins", "afs"]
Precision = Literal["mixed", "fp32", "int8"]
Stain = Literal["none", "macenko", "reinhard"]
Augmentation = Literal["none", "mocov2"]
# The paper's three, then those of the `imagecorruptions` package, whose own brightness is twice as strong.
CorruptionName = Literal[
    "jpeg", "brightness", "hue",
    "gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "defocus_blur", "glass_blur", "motion_blur",
    "zoom_blur", "gaussian_blur", "snow", "frost", "fog", "spatter", "imagecorruptions_brightness", "contrast",
    "saturate", "elastic_transform", "pixelate", "jpeg_compression",
]  # fmt: skip
Optimizer = Literal["adam", "adamw", "lookahead_radam"]
Schedule = Literal["constant", "cosine", "halfway", "steps"]
Share = Annotated[float, Field(gt=0, lt=1)]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def slug(*words: object) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", "-".join(str(word) for word in words if word is not None))[:80]


class Strict(BaseModel):
    """A frozen record that answers an unknown key with the nearest known one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            if strangers := [key for key in data if key not in known]:
                raise ValueError(" ".join(unknown("key", key, known) for key in strangers))
        return data


class Spec(Strict):
    VERSION: ClassVar[int] = 1

    @property
    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in type(self).model_fields}

    @cached_property
    def key(self) -> str:
        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return [plain(item) for item in value]
            return value.key if isinstance(value, Spec) else value

        fields = {name: plain(value) for name, value in self.fields.items() if value is not None}
        return digest([type(self).__name__, self.VERSION, fields])

    def but(self, **changes: Any) -> Self:
        return type(self)(**self.fields | changes)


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
    definition: str | None = None  # of a built-in encoder
    checkpoint: str | None = None
    arguments: dict[str, bool | int | float | str] | None = None
    normalization: tuple[tuple[float, float, float], tuple[float, float, float]] | None = None

    @property
    def path(self) -> Path:
        return STORE / "weights" / f"{slug(self.name)}-{self.key}.safetensors"


class Corruption(Spec):
    names: tuple[str, ...]
    severity: int


class Features(Spec):
    """One feature file per slide. Without `weights`, the files come from another tool."""

    tiling: Tiling | None = None
    weights: Weights | None = None
    tuned: "Run | None" = None
    precision: Precision | None = None
    corruption: Corruption | None = None
    stain: Stain | None = None
    augment: Augmentation | None = None

    @cached_property
    def folder(self) -> Path:
        name = self.weights.name if self.weights else "imported"
        traits = self.tuned and "tuned", self.corruption and "corrupted", self.stain, self.augment
        return STORE / "features" / f"{slug(name, *traits)}-{self.key}"

    def path(self, slide: str) -> Path:
        return self.folder / f"{slide}.h5"


class Head(Spec):
    """An aggregator and its sizes. A field that the aggregator does not use is None."""

    aggregator: Aggregator
    loss: Literal["ce", "bce"]
    width: int | None = None
    attention_width: int | None = None
    gated: bool | None = None
    dropout: float | None = None
    instance_weight: float | None = None
    subtyping: bool | None = None
    landmarks: int | None = None
    pseudo_bags: int | None = None
    distillation: Distillation | None = None


class Training(Spec):
    epochs: PositiveInt
    lr: float
    weight_decay: float
    optimizer: Optimizer
    betas: tuple[float, float]
    schedule: Schedule
    balanced: bool
    patience: int | None = None


class Gate(Spec):
    beta: float
    prior: float


class Tuning(Spec):
    """Stage 2. `selector` is the stage-1 run that ranks the tiles; without it they are drawn at random."""

    selector: "Run | None" = None
    top_k: int
    backbone_lr: float
    trainable_blocks: int


class Dictionary(Spec):
    run: "Run"
    clusters: int

    @property
    def path(self) -> Path:
        return STORE / "dictionaries" / f"k{self.clusters}-{self.key}.safetensors"


class Run(Spec):
    """One model: one seed on one fold. `split` names the manifest of its training and validation slides."""

    seed: int
    split: str
    classes: int
    features: Features
    head: Head
    training: Training
    augment: Augmentation | None = None
    gate: Gate | None = None
    tuning: Tuning | None = None
    dictionary: Dictionary | None = None

    @property
    def training_features(self) -> Features:
        """Augmentation applies to the training slides alone."""
        return self.features.but(augment=self.augment) if self.augment else self.features

    @property
    def name(self) -> str:
        traits = self.gate and "vib", self.tuning and "finetune", self.features.tuned and "retrain"
        return slug(self.head.aggregator, *traits, self.dictionary and "ibmil")

    @property
    def path(self) -> Path:
        return STORE / "runs" / f"{self.name}-seed{self.seed}-{self.key}.safetensors"

    @property
    def parents(self) -> list["Run"]:
        """The runs that this one builds on. If one of them diverged, so has this."""
        runs = self.features.tuned, self.tuning and self.tuning.selector, self.dictionary and self.dictionary.run
        return [run for run in runs if run]


class Prediction(Spec):
    """A run's output on the slides in the manifest `slides`, which holds no labels."""

    VERSION: ClassVar[int] = 2

    run: Run
    slides: str
    corruption: Corruption | None = None
    top_k: int | None = None

    @cached_property
    def features(self) -> Features:
        return self.run.features.but(corruption=self.corruption) if self.corruption else self.run.features

    @property
    def path(self) -> Path:
        return STORE / "predictions" / f"{self.run.name}-seed{self.run.seed}-{self.key}.safetensors"


class Synthetic(Spec):
    """A cohort that slidebag draws itself."""

    task: Literal["detection", "subtyping", "cytology"] = "detection"
    slides: int = Field(default=64, ge=8, le=10_000)
    centers: tuple[Literal["A", "B", "C", "D"], ...] = Field(default=("A", "B"), min_length=1)
    seed: int = Field(default=0, ge=0)

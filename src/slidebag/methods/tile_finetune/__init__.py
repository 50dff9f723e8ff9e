"""Fine-tuning an encoder as a classifier of tiles, whose labels come from outlines or from slide labels alone."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from slidebag.errors import SlidebagError, unknown
from slidebag.methods.base import Parts, TrainingSet
from slidebag.methods.vib import AugmentationName, EncoderTuning
from slidebag.naming.spelling import value_key
from slidebag.store.specs import Run, TileTuning
from slidebag.targets.base import Target
from slidebag.transforms.augmentations import RandomLook
from slidebag.transforms.base import AUGMENTATIONS

if TYPE_CHECKING:
    from slidebag.mil.contract import BagModel, Network


class TileFinetune(EncoderTuning):
    name, step = "tile_finetune", "train_tiles"
    takes, gives = ("aggregator",), "tile classifier"
    needs_classes = True
    training = EncoderTuning.training | {"epochs": 2, "lr": 1e-3, "schedule": "cosine", "balanced": True}

    tile_labels: Literal["evidence", "outlines"] = "evidence"
    negative_class: str | None = None  # None goes by the classes' names
    top_k: int = Field(default=128, ge=4)
    backbone_lr: PositiveFloat = 1e-4
    trainable_blocks: PositiveInt = 3
    tile_augment: AugmentationName = RandomLook.name

    @classmethod
    def passes_on(cls, setting: str) -> bool:
        """The aggregator is the guide's."""
        return setting not in cls.training

    def add_to(self, parent: Run, fold: TrainingSet) -> dict[str, Any]:
        negative = self.negative(fold.target)
        tuning = TileTuning(
            guide=parent,
            negative=negative,
            outlines=fold.outlines(negative) if self.tile_labels == "outlines" else None,
            augment=AUGMENTATIONS[self.tile_augment]().choice,
            **self.model_dump(include={"top_k", "backbone_lr", "trainable_blocks", "lora_rank"}),
        )
        return {"tile_tuning": tuning, "augment": None}

    def negative(self, target: Target) -> int | None:
        """The class whose slides show none of the others."""
        if self.negative_class is None:
            return target.negative
        numbers = {"none": None} | {value_key(name): number for number, name in enumerate(target.classes)}
        if value_key(self.negative_class) not in numbers:
            raise SlidebagError(f"negative_class: {unknown('class', self.negative_class, [*target.classes, 'none'])}")
        return numbers[value_key(self.negative_class)]

    def notes(self, target: Target) -> list[str]:
        if (negative := self.negative(target)) is None:
            return ["Fine-tuning on tiles takes no class as negative: each has a lesion of its own."]
        return [f"Fine-tuning on tiles takes '{target.classes[negative]}' as the class without a lesion."]

    @staticmethod
    def assemble(run: Run, network: Network, features: int, parts: Parts) -> BagModel:
        from slidebag.methods.tile_finetune.classifier import TileClassifier

        assert run.tile_tuning
        return TileClassifier(features, run.target.options["outputs"], run.tile_tuning.negative, network.objective)

"""Encoder fine-tuning through a variational information bottleneck (Li et al., CVPR 2023), in three stages."""

from math import ceil
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from slidebag.methods.base import Method, Parts, TrainingSet
from slidebag.records import Share
from slidebag.store.specs import Gate, Run, Tuning
from slidebag.transforms.augmentations import RandomLook, RotateCrop
from slidebag.transforms.base import AUGMENTATIONS

if TYPE_CHECKING:
    from slidebag.mil.contract import BagModel, Network

AugmentationName = Annotated[str, AfterValidator(AUGMENTATIONS.known)]
PAPERS_AUGMENTATION = RotateCrop.name
ADAPTER_RATE = 10  # times the default `backbone_lr`


class Stage1(Method):
    name = "vib"
    takes, gives = ("aggregator",), "gate"
    tile_losses = False

    beta: NonNegativeFloat = 0.1
    prior: Share = 0.1
    top_k: PositiveInt = 512

    def add_to(self, parent: Run, fold: TrainingSet) -> dict[str, Any]:
        return {"gate": Gate(beta=self.beta, prior=self.prior)}

    @property
    def prediction_top_k(self) -> int:
        return self.top_k

    @staticmethod
    def assemble(run: Run, network: Network, features: int, parts: Parts) -> BagModel:
        from slidebag.methods.vib.gate import Gated

        assert run.gate
        return Gated(network, features, run.gate)


class EncoderTuning(Method):
    """What all methods that train the encoder have in common."""

    training = {
        "epochs": 30,
        "lr": 1e-4,
        "weight_decay": 1e-3,
        "optimizer": "adamw",
        "betas": (0.9, 0.999),
        "schedule": "steps",
        "balanced": False,
        "patience": None,
    }
    reads_pixels = True

    lora_rank: PositiveInt | None = None  # None trains all of the trainable blocks' parameters

    @model_validator(mode="before")
    @classmethod
    def _faster_for_adapters(cls, data: dict[str, Any]) -> dict[str, Any]:
        """They start at zero, and move a weight only through a product."""
        rate = {"backbone_lr": ADAPTER_RATE * cls.model_fields["backbone_lr"].default}
        return rate | data if data.get("lora_rank") else data

    @classmethod
    def inherit(cls, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in earlier[-1].items() if name not in cls.training}


class EndToEndTuning(EncoderTuning):
    step = "finetune"
    takes, gives = ("gate",), "encoder"
    tile_losses = False
    sees_chosen_only = True

    top_k: PositiveInt = 512
    backbone_lr: PositiveFloat = 1e-5
    trainable_blocks: PositiveInt = 1
    tile_augment: AugmentationName = PAPERS_AUGMENTATION

    @classmethod
    def training_for(cls, epochs: int) -> dict[str, Any]:
        """Patience is a third of the epochs. A run of one or two cannot stop early, so there it stays the paper's."""
        return cls.training | {"patience": ceil(epochs / 3) if epochs > 2 else 10}

    def tuned_on(self, selector: Run | None) -> dict[str, Any]:
        """It has an augmentation of its own."""
        augment = AUGMENTATIONS[self.tile_augment]().choice
        options = self.model_dump(include={"top_k", "backbone_lr", "trainable_blocks", "lora_rank"})
        tuning = Tuning(selector=selector, augment=None if augment.key == PAPERS_AUGMENTATION else augment, **options)
        return {"tuning": tuning, "augment": None}


class Stage2(EndToEndTuning):
    name = "finetune"

    selection: Literal["gate", "random"] = "gate"

    def add_to(self, parent: Run, fold: TrainingSet) -> dict[str, Any]:
        return self.tuned_on(parent if self.selection == "gate" else None)

    @staticmethod
    def assemble(run: Run, network: Network, features: int, parts: Parts) -> BagModel:
        from slidebag.methods.vib.end_to_end import tuning_model

        assert run.tuning
        return tuning_model(run, run.tuning, network, parts)


class StableStage2(EndToEndTuning):
    """From stage 1's own aggregator, with a warm-up, several slides a step, averaged weights and a random look."""

    name = "stable_finetune"
    training = EncoderTuning.training | {"slides_per_step": 4, "warm_up": True, "averaged": True}

    tile_augment: AugmentationName = RandomLook.name

    @classmethod
    def passes_on(cls, setting: str) -> bool:
        """The aggregator is stage 1's."""
        return setting not in cls.training

    def add_to(self, parent: Run, fold: TrainingSet) -> dict[str, Any]:
        return self.tuned_on(parent)

    @staticmethod
    def assemble(run: Run, network: Network, features: int, parts: Parts) -> BagModel:
        from slidebag.methods.vib.end_to_end import tuning_model

        stage1 = parts.selector(run)
        assert run.tuning and stage1
        return tuning_model(run, run.tuning, stage1.aggregator, parts, stage1.gate.requires_grad_(False))


class Stage3(Method):
    name = "retrain"
    takes, gives = ("encoder", "tile classifier"), "tuned aggregator"
    keeps_embeddings = True

    @classmethod
    def inherit(cls, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        return earlier[0]

    def add_to(self, parent: Run, fold: TrainingSet) -> dict[str, Any]:
        return {"features": parent.features.but(tuned=parent)}

"""Encoder fine-tuning through a variational information bottleneck (Li et al., CVPR 2023), in three stages."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from slidebag.methods.base import Method, Parts
from slidebag.records import Share
from slidebag.store.specs import Gate, Run, Tuning

if TYPE_CHECKING:
    from slidebag.mil.contract import BagModel, Network


class Stage1(Method):
    name = "vib"
    takes, gives = ("aggregator",), "gate"
    tile_losses = False

    beta: NonNegativeFloat = 0.1
    prior: Share = 0.1
    top_k: PositiveInt = 512

    def add_to(self, parent: Run) -> dict[str, Any]:
        return {"gate": Gate(beta=self.beta, prior=self.prior)}

    @property
    def prediction_top_k(self) -> int:
        return self.top_k

    @staticmethod
    def assemble(run: Run, network: "Network", features: int, parts: Parts) -> "BagModel":
        from slidebag.methods.vib.gate import Gated

        assert run.gate
        return Gated(network, features, run.gate)


class Stage2(Method):
    name = step = "finetune"
    takes, gives = ("gate",), "encoder"
    training = {
        "epochs": 30,
        "lr": 1e-4,
        "weight_decay": 1e-3,
        "optimizer": "adamw",
        "betas": (0.9, 0.999),
        "schedule": "steps",
        "balanced": False,
        "patience": 10,
    }
    tile_losses = False
    reads_pixels = True

    top_k: PositiveInt = 512
    selection: Literal["gate", "random"] = "gate"
    backbone_lr: PositiveFloat = 1e-5
    trainable_blocks: PositiveInt = 1

    @classmethod
    def inherit(cls, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in earlier[-1].items() if name not in cls.training}

    def add_to(self, parent: Run) -> dict[str, Any]:
        """It has an augmentation of its own."""
        selector = parent if self.selection == "gate" else None
        return {"tuning": Tuning(selector=selector, **self.model_dump(exclude={"selection"})), "augment": None}

    @staticmethod
    def assemble(run: Run, network: "Network", features: int, parts: Parts) -> "BagModel":
        from slidebag.methods.vib.end_to_end import EndToEnd, activation_budget

        assert run.tuning
        encoder = parts.encoder(run.features).unfreeze(run.tuning.trainable_blocks).optimized(parts.device)
        return EndToEnd(encoder, network, run.tuning.backbone_lr, activation_budget(parts.device))


class Stage3(Method):
    name = "retrain"
    takes, gives = ("encoder",), "tuned aggregator"

    @classmethod
    def inherit(cls, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        return earlier[0]

    def add_to(self, parent: Run) -> dict[str, Any]:
        return {"features": parent.features.but(tuned=parent)}

"""What a method declares."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from slidebag.components import Component, Registry
from slidebag.store.specs import Features, Run
from slidebag.store.tasks import Task
from slidebag.targets.base import Target

if TYPE_CHECKING:
    import torch

    from slidebag.features.encoder import TileEncoder
    from slidebag.mil.bags import Bags
    from slidebag.mil.contract import BagModel, Network
    from slidebag.mil.training import Labelled


class Parts(Protocol):
    """Where a model's stored parts come from."""

    @property
    def device(self) -> torch.device: ...

    def locate(self, path: Path) -> Path: ...

    def encoder(self, features: Features) -> TileEncoder: ...

    def selector(self, run: Run) -> Any:
        """The stage-1 model that chooses its tiles."""


class TrainingSet(Protocol):
    """What a method may know of a fold's training slides while it is planned."""

    name: str
    slides: int  # or patients, where those are the bags
    target: Target

    @property
    def outlines(self) -> Callable[[int | None], str]:
        """The manifest of their lesion outlines, which those of the class that it is given need not have."""


class Method(Component):
    """One stage of an experiment. Its fields are settings of the config."""

    takes: ClassVar[tuple[str, ...]] = ()  # it follows any method that gives one of these
    gives: ClassVar[str]
    step: ClassVar[str] = "train"  # the rule that trains its runs
    training: ClassVar[dict[str, Any]] = {}  # its own training defaults, in place of the aggregator's
    tile_losses: ClassVar[bool] = True  # whether an aggregator keeps its losses on single tiles
    needs_classes: ClassVar[bool] = False  # whether it applies to no other target
    keeps_embeddings: ClassVar[bool] = False  # of its training bags, for a dictionary
    sees_chosen_only: ClassVar[bool] = False  # whether it scores no other tiles
    reads_pixels: ClassVar[bool] = False  # those of the tiles that it chooses; each run is then a job of its own

    @classmethod
    def inherit(cls, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        """The settings that it starts from, given those stated for each earlier stage."""
        return earlier[-1]

    @classmethod
    def passes_on(cls, setting: str) -> bool:
        """Whether this setting of the aggregator or its training also goes to the stage before."""
        return False

    @classmethod
    def training_for(cls, epochs: int) -> dict[str, Any]:
        """Its training defaults, for a run of this length."""
        return cls.training

    def add_to(self, parent: Run, fold: TrainingSet) -> dict[str, Any]:
        """The fields that set its run apart. `parent` is the stage before, with the same seed and fold."""
        return {}

    def notes(self, target: Target) -> list[str]:
        """What a reader of its results must be told."""
        return []

    def prerequisites(self, runs: tuple[Run, ...]) -> dict[str, tuple[str, Task]]:
        """What must be built from its runs' parents first: for each input of its rule, the step and its task."""
        return {}

    def feed(self, bags: Bags, train: Labelled, seed: int) -> tuple[Bags, Labelled]:
        """What the training loop reads bags from, and the names of those that it trains on."""
        return bags, train

    @property
    def prediction_top_k(self) -> int | None:
        """How many tiles it predicts from, where that is no part of its training."""
        return None

    @staticmethod
    def assemble(run: Run, network: Network, features: int, parts: Parts) -> BagModel:
        """Its untrained model, around the aggregator's."""
        return network


METHODS = Registry("method", Method, "slidebag.methods")


def method_of(run: Run) -> Method:
    """With the options that `Run.method` holds."""
    return METHODS.chosen(run.method) if run.method else METHODS.default()


def methods_giving(*gifts: str) -> str:
    return " or ".join(name for name, method in METHODS.items() if method.gives in gifts)

"""What a method declares."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from slidebag.components import Component, Registry
from slidebag.store.specs import Features, Run
from slidebag.store.tasks import Task

if TYPE_CHECKING:
    import torch

    from slidebag.features.encoder import TileEncoder
    from slidebag.mil.bags import Bags
    from slidebag.mil.contract import BagModel, Network
    from slidebag.mil.training import Labelled


class Parts(Protocol):
    """Where a model's stored parts come from."""

    @property
    def device(self) -> "torch.device": ...

    def locate(self, path: Path) -> Path: ...

    def encoder(self, features: Features) -> "TileEncoder": ...


class Method(Component):
    """One stage of an experiment. Its fields are settings of the config."""

    takes: ClassVar[tuple[str, ...]] = ()  # it follows any method that gives one of these
    gives: ClassVar[str]
    step: ClassVar[str] = "train"  # the rule that trains its runs
    training: ClassVar[dict[str, Any]] = {}  # its own training defaults, in place of the aggregator's
    shares_training: ClassVar[bool] = False  # whether the stage before it must be trained the same way
    tile_losses: ClassVar[bool] = True  # whether an aggregator keeps its losses on single tiles
    reads_pixels: ClassVar[bool] = False  # those of the tiles that it chooses; each run is then a job of its own

    @classmethod
    def inherit(cls, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        """The settings that it starts from, given those stated for each earlier stage."""
        return earlier[-1]

    def add_to(self, parent: Run) -> dict[str, Any]:
        """The fields that set its run apart. `parent` is the stage before, with the same seed and fold."""
        return {}

    def check(self, fold: str, slides: int) -> None:
        """Refuse a fold with this many training slides, if it cannot work on that."""

    def prerequisites(self, runs: tuple[Run, ...]) -> dict[str, tuple[str, Task]]:
        """What must be built from its runs' parents first: for each input of its rule, the step and its task."""
        return {}

    def feed(self, bags: "Bags", train: "Labelled", seed: int) -> tuple["Bags", "Labelled"]:
        """What the training loop reads bags from, and the names of those that it trains on."""
        return bags, train

    @property
    def prediction_top_k(self) -> int | None:
        """How many tiles it predicts from, where that is no part of its training."""
        return None

    @staticmethod
    def assemble(run: Run, network: "Network", features: int, parts: Parts) -> "BagModel":
        """Its untrained model, around the aggregator's."""
        return network


METHODS = Registry("method", Method, "slidebag.methods")


def method_of(run: Run) -> Method:
    """With the options that `Run.method` holds."""
    return METHODS.chosen(run.method) if run.method else METHODS.default()


def methods_giving(*gifts: str) -> str:
    return " or ".join(name for name, method in METHODS.items() if method.gives in gifts)

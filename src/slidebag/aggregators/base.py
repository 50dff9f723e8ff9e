"""What an aggregator declares."""

from typing import TYPE_CHECKING, Any, ClassVar

from slidebag.components import Component, Registry

if TYPE_CHECKING:
    from slidebag.mil.contract import Network

VIB_TRAINING: dict[str, Any] = {
    "loss": "ce",
    "epochs": 50,
    "lr": 1e-4,
    "weight_decay": 1e-4,
    "optimizer": "adam",
    "betas": (0.9, 0.999),
    "schedule": "constant",
    "balanced": True,
    "patience": None,
}
IBMIL_TRAINING = VIB_TRAINING | {"loss": "bce", "betas": (0.5, 0.9), "schedule": "cosine", "balanced": False}


class Aggregator(Component):
    """Turns a bag of tile features into an embedding, logits and tile scores. Its fields are settings of the config."""

    training: ClassVar[dict[str, Any]] = {}  # its defaults for the loss and the optimiser, over the VIB paper's
    recipes: ClassVar[dict[str, dict[str, Any]]] = {}  # by `recipe`: other defaults, for those and for its options
    without_tile_losses: ClassVar[dict[str, Any]] = {}  # the options that turn off any loss on single tiles
    needs_coords: ClassVar[bool] = False  # whether its network takes `coords`: (N, 2) x and y, in tiles
    bytes_per_tile: ClassVar[int] = 25_000  # of a training step on 1,024 features; benchmarks/scale.py measures it

    def build(self, features: int, outputs: int) -> Network:
        raise NotImplementedError(f"{type(self).__name__} has no `build`")

    @classmethod
    def defaults(cls, recipe: str) -> dict[str, Any]:
        options = {
            name: field.get_default(call_default_factory=True)
            for name, field in cls.model_fields.items()
            if not field.is_required()
        }
        return VIB_TRAINING | cls.training | options | cls.recipes.get(recipe, {})


AGGREGATORS = Registry("aggregator", Aggregator, "slidebag.aggregators", "slidebag.aggregators")

"""ReMix (Yang et al., MICCAI 2022): training on each bag's prototypes, mixed with another bag's."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PositiveInt

from slidebag.methods.base import Method, TrainingSet
from slidebag.store.specs import Run

if TYPE_CHECKING:
    from slidebag.mil.bags import Bags
    from slidebag.mil.training import Labelled


class ReMix(Method):
    name = "remix"
    takes, gives = ("aggregator", "tuned aggregator"), "remixed aggregator"
    needs_classes = True  # it mixes bags of one class
    training = {
        "epochs": 50,
        "lr": 2e-4,
        "weight_decay": 5e-3,
        "optimizer": "adam",
        "betas": (0.5, 0.9),
        "schedule": "cosine",
    }

    prototypes: PositiveInt = 8
    mix: Literal["replace", "append", "interpolate", "covary", "joint"] = "joint"
    mix_rate: Annotated[float, Field(ge=0, le=1)] | None = None  # None is 0.5, or 0.2 for each part of `joint`

    def add_to(self, parent: Run, fold: TrainingSet) -> dict[str, Any]:
        return {"method": self.choice}

    def feed(self, bags: Bags, train: Labelled, seed: int) -> tuple[Bags, Labelled]:
        from slidebag.methods.remix.mixing import MIXES, Remixed

        mixes, rate = (MIXES, 0.2) if self.mix == "joint" else ((self.mix,), 0.5)
        remixed = Remixed(bags, train, self.prototypes, mixes, rate if self.mix_rate is None else self.mix_rate, seed)
        return remixed, [(number, label) for number, (_, label) in enumerate(train)]

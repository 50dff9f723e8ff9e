from torch import Tensor
from torch.nn import functional as F

from slidebag.mil.contract import OneOutput


class SquaredError(OneOutput):
    """The network's one output z is on the scale of its training values, whose mean is μ and standard deviation σ.

    loss = (z − (y − μ) / σ)²,    prediction = μ + σ z
    """

    def __init__(self, centre: float, spread: float) -> None:
        self.centre, self.spread = centre, spread

    def loss(self, logits: Tensor, label: Tensor) -> Tensor:
        return F.mse_loss(logits, label.to(logits.dtype).expand_as(logits))

    def link(self, logits: Tensor) -> Tensor:
        return self.centre + self.spread * logits.double()

    def examples(self, outputs: int) -> list[float]:
        return [-1.0, 1.0]

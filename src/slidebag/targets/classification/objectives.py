"""The two losses. Probabilities are in float64, so that confident slides do not tie."""

import torch
from torch import Tensor
from torch.nn import functional as F

from slidebag.mil.contract import Objective


class Softmax(Objective):
    def loss(self, logits: Tensor, label: Tensor) -> Tensor:
        logits = torch.atleast_2d(logits)
        return F.cross_entropy(logits, label.expand(len(logits)))

    def link(self, logits: Tensor) -> Tensor:
        return logits.double().softmax(-1)

    def mean(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(1).logsumexp(0)

    def lean(self, logits: Tensor) -> Tensor:
        """Log odds: they rank as the probability does, which in large bags rounds to one value."""
        return logits[:, -1] - logits[:, :-1].double().logsumexp(1)


class Sigmoids(Objective):
    def loss(self, logits: Tensor, label: Tensor) -> Tensor:
        logits = torch.atleast_2d(logits)
        truth = (torch.arange(logits.shape[1], device=logits.device) == label).to(logits.dtype)
        return F.binary_cross_entropy_with_logits(logits, truth.expand_as(logits))

    def link(self, logits: Tensor) -> Tensor:
        """Divided by their sum."""
        return F.logsigmoid(logits.double()).softmax(-1)

    def mean(self, logits: Tensor) -> Tensor:
        return F.logsigmoid(logits).logsumexp(0) - F.logsigmoid(-logits).logsumexp(0)

    def lean(self, logits: Tensor) -> Tensor:
        return logits[:, -1]

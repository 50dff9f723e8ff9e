from torch import Tensor
from torch.nn import functional as F

from slidebag.mil.contract import OneOutput


class ProportionalHazards(OneOutput):
    """The full likelihood of the hazard h₀(t) exp(r), with a fixed baseline (LeBlanc and Crowley, Biometrics 1992).

        loss = H₀(t) exp(r) − δ r

    r is the network's one output, and the label is (H₀(t), δ): the training patients' cumulative hazard at this one's
    time, and 1 for an event. That is Poisson's likelihood of δ. Where all risks are zero its gradient is that of Cox's
    partial likelihood, but it takes one patient at a time, so a step holds one bag in memory.
    """

    def loss(self, logits: Tensor, label: Tensor) -> Tensor:
        hazard, event = label.to(logits.dtype)
        offset = hazard.clamp_min(1e-12).log()
        return F.poisson_nll_loss(logits + offset, event.expand_as(logits)) + event * offset

    def link(self, logits: Tensor) -> Tensor:
        return logits.double()

    def examples(self, outputs: int) -> list[tuple[float, float]]:
        return [(1.0, 0.0), (0.2, 1.0)]

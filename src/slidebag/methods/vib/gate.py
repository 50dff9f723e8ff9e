from math import log

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slidebag.mil.contract import Aggregate, BagModel, Network
from slidebag.store.specs import Gate

HIDDEN = 128


class Gated(BagModel):
    """Stage 1 of Li et al. (CVPR 2023, Algorithm 1 of the supplement): a Bernoulli gate before any aggregator.

        p_i = σ(FC(x_i)),    m_i ~ Bernoulli(p_i),    z_i = x_i (p_i + m_i) / 2
        loss = the aggregator's on z + β mean_i KL(Bernoulli(p_i) ‖ Bernoulli(π))

    x and z are (N, D). In evaluation z_i = x_i p_i, the mask's expectation.
    """

    def __init__(self, aggregator: Network, features: int, gate: Gate) -> None:
        super().__init__()
        self.aggregator, self.spec = aggregator, gate
        self.gate = nn.Sequential(nn.Linear(features, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1), nn.Flatten(0))
        # Start at the prior, or the first steps go to undoing the KL term and not to finding tiles.
        nn.init.constant_(self.gate[2].get_parameter("bias"), log(gate.prior / (1 - gate.prior)))

    def forward(self, bag: Tensor, label: Tensor | None = None, **coords: Tensor) -> Aggregate:
        logits = self.gate(bag)
        keep = logits.sigmoid()
        scale = (keep + (torch.rand_like(keep) < keep)) / 2 if self.training else keep
        aggregate = self.aggregator(bag * scale[:, None], label, **coords)
        aggregate.gate = logits
        if label is not None:
            aggregate.losses["kl"] = self.spec.beta * bernoulli_kl(logits, self.spec.prior).mean()
        return aggregate

    @torch.no_grad()
    def select(self, bag: Tensor, count: int) -> Tensor:
        """The indices of the `count` tiles most likely to be kept, in bag order. A short bag stays short."""
        return self.gate(bag).argsort(descending=True, stable=True)[:count].sort().values


def bernoulli_kl(logits: Tensor, prior: float) -> Tensor:
    """p log(p / π) + (1 − p) log((1 − p) / (1 − π)) for p = σ(logits), finite however sure the gate is."""
    keep = logits.sigmoid()
    return keep * (F.logsigmoid(logits) - log(prior)) + (1 - keep) * (F.logsigmoid(-logits) - log(1 - prior))

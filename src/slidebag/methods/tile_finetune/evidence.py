"""Guessing tile labels from slide labels. N tiles, D features, and K classes: all but the negative one.

A slide of class k holds some tiles that show k, and a slide of any other class holds none. A tile's evidence for k is
the log of how much likelier its features are if it shows k.
"""

from dataclasses import dataclass
from math import ceil, log

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slidebag.mil.contract import BagModel

PRIOR = 0.1  # the share of a slide's tiles that show its class, before any is looked at
PROBE_ROUNDS = 12
PROBE_PENALTY = 60 / 512  # times the number of features, so that the evidence has one prior spread for any encoder


@dataclass(frozen=True)
class Beliefs:
    """(N, K) weights for each tile as a positive and as a negative. A tile in doubt has little of either."""

    present: Tensor
    absent: Tensor

    @classmethod
    def certain(cls, shown: Tensor) -> Beliefs:
        return cls(shown.float(), (~shown).float())

    @classmethod
    def from_evidence(cls, evidence: Tensor, excess: Tensor, possible: Tensor) -> Beliefs:
        """`excess` is how far the median evidence of each tile's slide lies above that of the median slide.

        A slide whose tiles all score high has either a large lesion or a look of its own. So a tile is judged both as
        it is and against its slide, and counts as a negative only as far as both agree. By the first view alone, a
        classifier ends up telling slides apart by their stain.
        """
        odds = evidence + log(PRIOR / (1 - PRIOR))
        views = torch.stack([odds, odds - excess]).sigmoid() * possible
        return cls(views.mean(0), 1 - views.amax(0))

    @property
    def weights(self) -> Tensor:
        return self.present + self.absent

    @property
    def targets(self) -> Tensor:
        return self.present / self.weights.clamp_min(1e-30)


def excess_of(medians: Tensor) -> Tensor:
    """From the (S, K) median evidence of each slide."""
    return medians - medians.median(0).values


@torch.no_grad()
def first_guess(guide: BagModel, tiles: Tensor, label: int) -> Tensor:
    """(N,) True for the tenth of the tiles that, as bags of one, the guide finds likeliest to be of this class."""
    logits = guide.aggregator.alone(tiles)
    others = logits.index_fill(1, torch.tensor(label, device=logits.device), -torch.inf)
    best = (logits[:, label] - others.logsumexp(1)).topk(ceil(PRIOR * len(logits))).indices
    return torch.zeros(len(logits), dtype=torch.bool).index_fill_(0, best.cpu(), True)


def fit_probe(features: Tensor, sizes: list[int], shown: Tensor, possible: Tensor | None) -> nn.Linear:
    """A linear map from frozen features, which it overwrites, to evidence. `sizes` are the slides' tile counts.

    `shown` are the (N, K) labels. With `possible` they are only a first guess, and logistic regression alternates with
    guessing again from its evidence (expectation-maximisation).
    """
    spread, mean = torch.std_mean(features, 0, correction=0)
    features.sub_(mean).div_(spread.clamp_min_(1e-3 * spread.mean().item() + 1e-12))
    probe, beliefs = nn.Linear(features.shape[1], shown.shape[1]), Beliefs.certain(shown)
    for parameter in probe.parameters():
        nn.init.zeros_(parameter)
    for _ in range(PROBE_ROUNDS):
        _regress(probe, features, beliefs)
        odds = ((beliefs.present.sum(0) + 1) / (beliefs.absent.sum(0) + 1)).log()
        if possible is not None:
            evidence = probe(features).detach() - odds
            excess = excess_of(torch.stack([slide.median(0).values for slide in evidence.split(sizes)]))
            beliefs = Beliefs.from_evidence(evidence, excess.repeat_interleave(torch.tensor(sizes), 0), possible)
    probe.requires_grad_(False).weight.div_(spread)
    probe.bias.sub_(probe.weight @ mean + odds)
    return probe


def _regress(probe: nn.Linear, features: Tensor, beliefs: Beliefs) -> None:
    optimizer = torch.optim.LBFGS(probe.parameters(), max_iter=15, line_search_fn="strong_wolfe")
    targets, weights = beliefs.targets, beliefs.weights

    def loss() -> Tensor:
        optimizer.zero_grad()
        misfit = F.binary_cross_entropy_with_logits(probe(features), targets, weights, reduction="sum")
        total = (misfit + PROBE_PENALTY * probe.in_features * probe.weight.square().sum()) / len(features)
        total.backward()
        return total

    optimizer.step(loss)

import torch
from torch import Tensor, nn

from slidebag.mil.contract import Aggregate, Classifier, Network
from slidebag.mil.layers import Attention, attend, embedding

GRADIENT_NORM = 5.0


class DTFDNetwork(Network):
    """Double-tier feature distillation (Zhang et al., CVPR 2022).

    h = ReLU(W x) is (N, M), with M = D / 2 by default, and is split at random into pseudo-bags that take the slide's
    label. Tier 1 pools each with gated attention, f = Σ a_i h_i, and classifies it with weight W₁. Each pseudo-bag
    passes on f (AFS), the tile whose W₁(a_i h_i) most favours the last class (MaxS), or that tile and the one that
    least does (MaxMinS). Tier 2 pools those into the (1, M) bag feature and gives the logits.

    Tier 2's input is detached, so one Adam over both tiers equals the paper's two. In evaluation the split is a
    fixed function of N. A bag with fewer tiles than pseudo-bags has one pseudo-bag per tile.
    """

    def __init__(
        self, features: int, outputs: int, width: int | None, attention_width: int, pseudo_bags: int, distillation: str
    ) -> None:
        super().__init__()
        self.pseudo_bags, self.distillation = pseudo_bags, distillation
        width = width or max(1, features // 2)
        self.embed = embedding(features, width, bias=False)
        self.attention, self.pseudo_classifier = Attention(width, attention_width), nn.Linear(width, outputs)
        self.tier2_attention, self.classifier = Attention(width, attention_width), Classifier(width, outputs)

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Aggregate:
        tiles = self.embed(bag)
        scores = self.attention(tiles)
        members = self._pseudo_bags(len(bag)).to(bag.device, non_blocking=True)
        weights = torch.where(members, scores, -torch.inf).softmax(1)
        pseudo = weights @ tiles
        distilled = self._distil(tiles.detach(), pseudo.detach(), weights.detach(), members)
        pooled = attend(self.tier2_attention(distilled), distilled)
        losses = {} if label is None else {"tier1": self.objective.loss(self.pseudo_classifier(pseudo), label)}
        return Aggregate(self.classifier(pooled), pooled, scores, losses)

    def _pseudo_bags(self, tiles: int) -> Tensor:
        """(P, N), true where a tile belongs to a pseudo-bag."""
        count = min(self.pseudo_bags, tiles)
        generator = None if self.training else torch.Generator().manual_seed(0)
        return torch.randperm(tiles, generator=generator) % count == torch.arange(count)[:, None]

    @torch.no_grad()
    def _distil(self, tiles: Tensor, pseudo: Tensor, weights: Tensor, members: Tensor) -> Tensor:
        if self.distillation == "afs":
            return pseudo
        logits = weights.sum(0)[:, None] * (tiles @ self.pseudo_classifier.weight.T)
        odds = self.objective.lean(logits)
        chosen = [torch.where(members, odds, -torch.inf).argmax(1)]
        if self.distillation == "maxmins":
            chosen.append(torch.where(members, odds, torch.inf).argmin(1))
        return tiles[torch.cat(chosen)]

    def clip_gradients(self) -> None:
        tier2 = nn.ModuleList([self.tier2_attention, self.classifier])
        for module in (self.embed, self.attention, self.pseudo_classifier, tier2):
            nn.utils.clip_grad_norm_(module.parameters(), GRADIENT_NORM)

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slidebag.mil.contract import Aggregate, Classifier, Network
from slidebag.mil.layers import Attention, Dropout, attend, embedding

INSTANCES = 8


class ClamNetwork(Network):
    """Single-branch CLAM (Lu et al., Nature Biomedical Engineering 2021).

        h_i = Dropout(ReLU(Linear(x_i))),    a = softmax(gated attention),    B = Σ a_i h_i,    logits = Linear(B)

    x is (N, D) and h is (N, width). Each class has a two-way instance head. The true class's head learns to tell the
    8 most attended tiles from the 8 least; with `subtyping`, the other heads learn to reject the top 8. Their loss is
    the smooth top-1 SVM, log Σ_j exp(z_j − z_y + 1[j ≠ y]). The total is 0.7 bag loss + `instance_weight` of that.
    """

    def __init__(
        self,
        features: int,
        outputs: int,
        width: int,
        attention_width: int,
        dropout: float,
        instance_weight: float,
        subtyping: bool,
    ) -> None:
        super().__init__()
        self.instance_weight, self.subtyping = instance_weight, subtyping
        self.embed = nn.Sequential(embedding(features, width), Dropout(dropout))
        self.attention = Attention(width, attention_width, dropout=dropout)
        self.classifier = Classifier(width, outputs)
        self.instance_heads = nn.Linear(width, 2 * outputs) if instance_weight else None
        self.bag_weight = 0.7 if instance_weight else 1.0
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_normal_(module.weight)
                nn.init.zeros_(module.bias)

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Aggregate:
        tiles = self.embed(bag)
        scores = self.attention(tiles)
        pooled = attend(scores, tiles)
        aggregate = Aggregate(self.classifier(pooled), pooled, scores)
        if label is not None and self.instance_weight and len(bag) > 1:
            aggregate.losses["instance"] = self.instance_weight * self._instance_loss(tiles, scores, label)
        return aggregate

    def _instance_loss(self, tiles: Tensor, scores: Tensor, label: Tensor) -> Tensor:
        assert self.instance_heads is not None
        count = min(INSTANCES, len(tiles) // 2)  # in a short bag, no tile is both most and least attended
        chosen = torch.cat([scores.topk(count).indices, scores.topk(count, largest=False).indices])
        negative, positive = self.instance_heads(tiles[chosen]).unflatten(1, (self.classifier.outputs, 2)).unbind(2)
        lead = positive - negative  # (2 count, C); with two outputs the SVM loss is softplus(1 − margin)
        own_loss = (F.softplus(1 - lead[:count]).mean(0) + F.softplus(1 + lead[count:]).mean(0)) / 2
        is_own = torch.arange(self.classifier.outputs, device=tiles.device) == label
        if self.subtyping:
            return torch.where(is_own, own_loss, F.softplus(1 + lead[:count]).mean(0)).mean()
        return (own_loss * is_own).sum()

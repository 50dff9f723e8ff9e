import torch
from torch import Tensor

from slidebag.mil.contract import Aggregate, Classifier, Network, Objective

DECIDING_TILES = 4


class TileClassifier(Network):
    """A linear classifier of tiles, and its verdict on a slide.

        s = Linear(x),    logits = scale × (each class's mean of its 4 highest s) + shift

    x is (N, D) and s is (N, K): a logit for each class but the `negative`, that the tile shows it. The negative
    class's slide logit is its shift alone. Scale and shift are fitted on validation slides.
    """

    scale: Tensor
    shift: Tensor
    needs_coords = False

    def __init__(self, features: int, outputs: int, negative: int | None, objective: Objective) -> None:
        super().__init__()
        self.negative, self.objective = negative, objective
        self.marked = [number for number in range(outputs) if number != negative]
        self.classifier = Classifier(features, len(self.marked))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("shift", torch.zeros(outputs))

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Aggregate:
        scores = self.classifier.linear(bag).T
        top = scores.topk(min(DECIDING_TILES, len(bag)))
        pooled = self._with_negative(top.values.mean(1), scores.new_zeros(()))
        embedding = bag[top.indices.flatten()].mean(0, keepdim=True)
        return Aggregate(self.scale * pooled + self.shift, embedding, self._with_negative(scores, -scores.amax(0)))

    def _with_negative(self, rows: Tensor, own: Tensor) -> Tensor:
        if self.negative is None:
            return rows
        return torch.cat([rows[: self.negative], own[None], rows[self.negative :]])

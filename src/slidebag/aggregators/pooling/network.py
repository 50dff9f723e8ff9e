from collections.abc import Callable

from torch import Tensor

from slidebag.mil.contract import Aggregate, Classifier, Network
from slidebag.mil.layers import embedding


class PoolingNetwork(Network):
    """Mean or max pooling, the baselines of both papers.

        B = mean_i h_i  or  max_i h_i,    logits = Linear(B)

    h is the (N, D) bag itself, or ReLU(Linear(x)) of shape (N, width). There is no attention, so a tile's score is
    its evidence for each output under the classifier's weights.
    """

    def __init__(self, features: int, outputs: int, pool: Callable[[Tensor], Tensor], width: int | None) -> None:
        super().__init__()
        self.pool = pool
        self.embed = embedding(features, width)
        self.classifier = Classifier(width or features, outputs)

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Aggregate:
        tiles = self.embed(bag)
        pooled = self.pool(tiles)
        logits = self.classifier(pooled)
        if label is not None:  # scoring the tiles would take as long as all the rest
            return Aggregate(logits, pooled, logits.new_empty(0))
        weights = self.classifier.linear.weight.detach()[:, : tiles.shape[1]]
        return Aggregate(
            logits, pooled, (weights - weights.mean(0) if len(weights) > 1 else weights) @ tiles.detach().T
        )

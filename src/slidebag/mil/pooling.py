from torch import Tensor

from slidebag.mil.contract import Aggregator, Classifier, Output
from slidebag.mil.layers import embedding
from slidebag.plan.specs import Head


class Pooling(Aggregator):
    """Mean or max pooling, the baselines of both papers.

        B = mean_i h_i  or  max_i h_i,    logits = Linear(B)

    h is the (N, D) bag itself, or ReLU(Linear(x)) of shape (N, width). There is no attention, so a tile's score is
    its evidence for each class under the classifier's weights.
    """

    def __init__(self, head: Head, features: int, classes: int) -> None:
        super().__init__(head, classes)
        self.embed = embedding(features, head.width)
        self.classifier = Classifier(1, head.width or features, classes)

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Output:
        tiles = self.embed(bag)
        pooled = tiles.mean(0, keepdim=True) if self.head.aggregator == "mean" else tiles.amax(0, keepdim=True)
        logits = self.classifier(pooled)
        if label is not None:  # scoring the tiles would take as long as all the rest
            return Output(logits, pooled, logits.new_empty(0))
        weights = self.classifier.linear.weight.detach()[:, : tiles.shape[1]]
        return Output(logits, pooled, (weights - weights.mean(0)) @ tiles.detach().T)

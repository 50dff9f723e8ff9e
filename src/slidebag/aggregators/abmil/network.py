from torch import Tensor

from slidebag.mil.contract import Aggregate, Classifier, Network
from slidebag.mil.layers import Attention, attend, embedding


class ABMILNetwork(Network):
    """Attention-based MIL (Ilse et al., ICML 2018).

        a = softmax_i(wᵀ tanh(V h_i)),    B = Σ a_i h_i,    logits = Linear(B)

    By default h is the (N, D) bag itself and V is D x D, as in IBMIL. `width` adds a ReLU embedding, and `gated`
    the sigmoid gate.
    """

    def __init__(
        self, features: int, outputs: int, width: int | None, attention_width: int | None, gated: bool
    ) -> None:
        super().__init__()
        self.embed = embedding(features, width)
        width = width or features
        self.attention = Attention(width, attention_width or width, gated=gated)
        self.classifier = Classifier(width, outputs)

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Aggregate:
        tiles = self.embed(bag)
        scores = self.attention(tiles)
        pooled = attend(scores, tiles)
        return Aggregate(self.classifier(pooled), pooled, scores)

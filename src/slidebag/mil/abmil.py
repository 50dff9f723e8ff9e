from torch import Tensor

from slidebag.mil.contract import Aggregator, Classifier, Output
from slidebag.mil.layers import Attention, attend, embedding
from slidebag.plan.specs import Head


class ABMIL(Aggregator):
    """Attention-based MIL (Ilse et al., ICML 2018).

        a = softmax_i(wᵀ tanh(V h_i)),    B = Σ a_i h_i,    logits = Linear(B)

    By default h is the (N, D) bag itself and V is D x D, as in IBMIL. `width` adds a ReLU embedding, and `gated`
    the sigmoid gate.
    """

    def __init__(self, head: Head, features: int, classes: int) -> None:
        super().__init__(head, classes)
        width = head.width or features
        self.embed = embedding(features, head.width)
        self.attention = Attention(width, head.attention_width or width, gated=bool(head.gated))
        self.classifier = Classifier(1, width, classes)

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Output:
        tiles = self.embed(bag)
        scores = self.attention(tiles)
        pooled = attend(scores, tiles)
        return Output(self.classifier(pooled), pooled, scores)

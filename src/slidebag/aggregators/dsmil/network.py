import torch
from torch import Tensor, nn

from slidebag.mil.contract import Aggregate, Classifier, Network


class DSMILNetwork(Network):
    """Dual-stream MIL (Li et al., CVPR 2021), with IBMIL's single-layer queries.

        c_i = Linear(x_i),    m_k = argmax_i c_ik,    A_ik = softmax_i(⟨q_i, q_{m_k}⟩ / √128),    B_k = Σ_i A_ik x_i

    x is (N, D), c and A are (N, C), and B is (C, D). The loss is half the bag stream's, on Linear(B), and half the
    instance stream's, on max_i c_i. In evaluation the logits stand for the mean of the two streams' probabilities.
    """

    bag_weight = 0.5
    dictionary_dropout = 0.1  # as in the DSMIL of IBMIL's authors

    def __init__(self, features: int, outputs: int, attention_width: int) -> None:
        super().__init__()
        self.instance = nn.Linear(features, outputs)
        self.query = nn.Linear(features, attention_width)
        self.classifier = Classifier(features, outputs, rows=outputs)

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Aggregate:
        with torch.no_grad():  # only the critical tiles get a gradient, so only they are scored again with one
            rows = (self.instance.weight @ bag.T).argmax(1)
        critical = bag[rows]
        top_logits = self.instance(critical).diagonal()
        # ⟨W x_i + b, q⟩ = ⟨x_i, Wᵀq⟩ + a constant that the softmax ignores, so only C queries are ever computed.
        queries = self.query(critical)
        scores = (queries @ self.query.weight / queries.shape[1] ** 0.5) @ bag.T
        pooled = scores.softmax(1) @ bag
        logits = self.classifier(pooled)
        losses = {} if label is None else {"instance": 0.5 * self.objective.loss(top_logits, label)}
        if not self.training:
            logits = self.objective.mean(torch.stack([logits, top_logits]))
        return Aggregate(logits, pooled, scores, losses)

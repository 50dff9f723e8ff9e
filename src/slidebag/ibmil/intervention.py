import torch
from torch import Tensor, nn

from slidebag.mil.contract import Aggregator, Classifier

PROJECTION = 128


class Intervention(Classifier):
    """The backdoor adjustment of IBMIL (Lin et al., CVPR 2023, Algorithm 1 of the supplement).

        α = softmax_j(⟨W₁ B, W₂ c_j⟩ / √128),    z = Σ_j α_j c_j,    logits = Linear(B ⊕ z)

    B is the (R, W) bag embedding, each row adjusted by itself. The (K, W) confounder dictionary c stays frozen.
    """

    dictionary: Tensor

    def __init__(self, rows: int, classes: int, dictionary: Tensor, dropout: float = 0.0) -> None:
        width = dictionary.shape[1]
        super().__init__(rows, 2 * width, classes)
        self.register_buffer("dictionary", dictionary)
        self.query, self.key = nn.Linear(width, PROJECTION), nn.Linear(width, PROJECTION)
        self.dropout = nn.Dropout(dropout)

    def forward(self, embedding: Tensor) -> Tensor:
        similarity = self.query(embedding) @ self.key(self.dropout(self.dictionary)).T / PROJECTION**0.5
        return super().forward(torch.cat([embedding, similarity.softmax(1) @ self.dictionary], dim=1))


def intervene(aggregator: Aggregator, dictionary: Tensor) -> None:
    """Put the intervention in place of a fresh aggregator's classifier."""
    dropout = 0.1 if aggregator.head.aggregator == "dsmil" else 0.0  # on the keys, as in the authors' DSMIL
    aggregator.classifier = Intervention(aggregator.classifier.rows, aggregator.classes, dictionary, dropout)

import torch
from torch import Tensor, nn

from slidebag.mil.contract import Classifier, Network

PROJECTION = 128


class Intervention(Classifier):
    """The backdoor adjustment of IBMIL (Lin et al., CVPR 2023, Algorithm 1 of the supplement).

        α = softmax_j(⟨W₁ B, W₂ c_j⟩ / √128),    z = Σ_j α_j c_j,    logits = Linear(B ⊕ z)

    B is the (R, W) bag embedding, each row adjusted by itself. The (K, W) confounder dictionary c stays frozen.
    """

    dictionary: Tensor

    def __init__(self, rows: int, outputs: int, dictionary: Tensor, dropout: float = 0.0) -> None:
        width = dictionary.shape[1]
        super().__init__(2 * width, outputs, rows)
        self.register_buffer("dictionary", dictionary, persistent=False)  # it has a file of its own
        self.query, self.key = nn.Linear(width, PROJECTION), nn.Linear(width, PROJECTION)
        self.dropout = nn.Dropout(dropout)

    def forward(self, embedding: Tensor) -> Tensor:
        similarity = self.query(embedding) @ self.key(self.dropout(self.dictionary)).T / PROJECTION**0.5
        return super().forward(torch.cat([embedding, similarity.softmax(1) @ self.dictionary], dim=1))


def intervene(network: Network, dictionary: Tensor) -> Network:
    """Put the intervention in place of a fresh network's classifier."""
    plain = network.classifier
    network.classifier = Intervention(plain.rows, plain.outputs, dictionary, network.dictionary_dropout)
    return network

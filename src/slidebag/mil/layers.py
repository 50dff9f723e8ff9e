"""Layers that several aggregators share."""

import torch
from torch import Tensor, nn


class Attention(nn.Module):
    """(N, W) -> (N,) scores before the softmax: wᵀ(tanh(V h) ⊙ σ(U h)) + b, or wᵀ tanh(V h) + b without the gate."""

    def __init__(self, width: int, hidden: int, gated: bool = True, dropout: float = 0.0) -> None:
        super().__init__()
        self.v = nn.Linear(width, hidden)
        self.u = nn.Linear(width, hidden) if gated else None
        self.w = nn.Linear(hidden, 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tiles: Tensor) -> Tensor:
        hidden = self.dropout(torch.tanh(self.v(tiles)))
        if self.u is not None:
            hidden = hidden * self.dropout(torch.sigmoid(self.u(tiles)))
        return self.w(hidden).squeeze(1)


def attend(scores: Tensor, tiles: Tensor) -> Tensor:
    """(N,) scores and (N, W) tiles -> their softmax-weighted sum, (1, W)."""
    return scores.softmax(0)[None] @ tiles


def embedding(features: int, width: int | None, bias: bool = True) -> nn.Module:
    """A ReLU layer, or the raw features if there is no `width`."""
    return nn.Sequential(nn.Linear(features, width, bias=bias), nn.ReLU(inplace=True)) if width else nn.Identity()

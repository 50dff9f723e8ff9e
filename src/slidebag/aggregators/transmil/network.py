from copy import deepcopy
from math import isqrt
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slidebag.aggregators.transmil.nystrom import NystromAttention
from slidebag.mil.contract import Aggregate, Classifier, Network
from slidebag.mil.layers import embedding


class TransMILNetwork(Network):
    """Transformer-based MIL (Shao et al., NeurIPS 2021).

        h = [class token; ReLU(Linear(x))],    h += Nyström(LN(h)),    h = PPEG(h),    h += Nyström(LN(h))
        B = LN(h_0),    logits = Linear(B)

    The (N, D) bag repeats its first tiles up to a square number S², so h is (1 + S², width). A tile's score is the
    class token's attention to it in the second block.
    """

    def __init__(self, features: int, outputs: int, width: int, landmarks: int) -> None:
        super().__init__()
        self.embed = embedding(features, width)
        self.class_token = nn.Parameter(torch.randn(1, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.attentions = nn.ModuleList(NystromAttention(width, landmarks) for _ in range(2))
        self.position = PositionLayer(width)
        self.classifier = Classifier(width, outputs)

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Aggregate:
        count = len(bag)
        side = isqrt(count - 1) + 1
        tiles = self.embed(bag)
        tokens = torch.cat([self.class_token, tiles, tiles[: side * side - count]])
        first, second = cast(list[NystromAttention], self.attentions)
        tokens = tokens + first(self.norms[0](tokens))
        tokens = torch.cat([tokens[:1], self.position(tokens[1:], side)])
        update, attention = second.leading(self.norms[1](tokens))  # only the class token is read out
        pooled = self.norms[2](tokens[:1] + update)
        return Aggregate(self.classifier(pooled), pooled, attention[1 : count + 1])

    def alone(self, tiles: Tensor) -> Tensor:
        """With its two tokens as the landmarks. Padding each tile to all m of them would cost m³."""
        small = deepcopy(self)
        for attention in cast(list[NystromAttention], small.attentions):
            attention.landmarks = 2
        return Network.alone(small, tiles)


class PositionLayer(nn.Module):
    """PPEG: F + DW7(F) + DW5(F) + DW3(F) on the (S², W) tokens laid out row by row, as one depthwise convolution."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.large, self.medium, self.small = (nn.Conv2d(width, width, size, groups=width) for size in (7, 5, 3))

    def forward(self, tokens: Tensor, side: int) -> Tensor:
        kernel = self.large.weight + F.pad(self.medium.weight, [1] * 4) + F.pad(self.small.weight, [2] * 4)
        bias = torch.stack([conv.get_parameter("bias") for conv in self.children()]).sum(0)
        grid = tokens.reshape(1, side, side, -1).permute(0, 3, 1, 2)
        return tokens + F.conv2d(grid, kernel, bias, padding=3, groups=len(kernel)).permute(0, 2, 3, 1).flatten(0, 2)

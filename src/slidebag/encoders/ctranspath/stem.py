from typing import Any

from torch import Tensor, nn


class ConvStem(nn.Module):
    """The patch embedding: (B, 3, 224, 224) -> (B, 56, 56, 96)."""

    def __init__(self, embed_dim: int = 96, **_: Any) -> None:
        super().__init__()
        self.grid_size = (56, 56)
        layers: list[nn.Module] = []
        for before, after in ((3, embed_dim // 8), (embed_dim // 8, embed_dim // 4)):
            layers += [nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.proj = nn.Sequential(*layers, nn.Conv2d(embed_dim // 4, embed_dim, 1))
        self.norm = nn.LayerNorm(embed_dim)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.proj(images).permute(0, 2, 3, 1))

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slidebag.colour import grey

LEVELS = 5


class Generator(nn.Module):
    """CAGAN's U-Net (Cong et al., Medical Image Analysis 2022), which colours a tile anew from its grey levels.

        (B, 3, H, W) -> grey -> five 4 x 4 convolutions of stride 2, w to 16 w wide -> a plain and a residual decoder

    Each decoder gives an RGB image through a sigmoid, and the normalised tile is their mean.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [1, *(width << level for level in range(LEVELS))]
        self.down = nn.ModuleList(
            _convolution(*pair, stride=2, norm=0 < level < LEVELS - 1) for level, pair in enumerate(pairwise(widths))
        )
        self.decoders = nn.ModuleList(Decoder(widths[:0:-1], residual) for residual in (False, True))

    def forward(self, images: Tensor) -> Tensor:
        return 255 * self.coloured(grey(images.float()) / 255).mean(0)

    def coloured(self, greys: Tensor) -> Tensor:
        """(B, 1, H, W) -> (2, B, 3, H, W), all from 0 to 1."""
        height, width = greys.shape[2:]
        levels = [F.pad(4 * greys - 2, [0, -width % 2**LEVELS, 0, -height % 2**LEVELS], mode="replicate")]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        return torch.stack([decoder(levels[::-1]) for decoder in self.decoders])[..., :height, :width]


class Decoder(nn.Module):
    def __init__(self, widths: list[int], residual: bool) -> None:
        """`widths` are the encoder's, deepest first."""
        super().__init__()
        self.up = nn.ModuleList(
            nn.Sequential(
                nn.ConvTranspose2d(deep * (2 if level else 1), shallow, 4, 2, 1, bias=False),
                nn.BatchNorm2d(shallow),
                nn.ReLU(inplace=True),
                Residual(shallow) if residual else nn.Identity(),
            )
            for level, (deep, shallow) in enumerate(pairwise(widths))
        )
        self.colour = nn.ConvTranspose2d(2 * widths[-1], 3, 4, 2, 1)
        self.tint = nn.Conv2d(1, 3, 1, bias=False)
        # It starts out as the grey tile, sharp. A short training then has only the colours to learn.
        nn.init.zeros_(self.colour.weight)
        nn.init.ones_(self.tint.weight)

    def forward(self, levels: list[Tensor]) -> Tensor:
        hidden, *skips, greys = levels
        for layer, skip in zip(self.up, skips, strict=True):
            hidden = torch.cat([layer(hidden), skip], 1)
        return (self.colour(hidden) + self.tint(greys)).sigmoid()


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + super().forward(hidden)


def discriminator(width: int) -> nn.Module:
    """A three-layer PatchGAN: (B, 4, H, W) grey ⊕ RGB -> a logit for each patch, that its colours are real."""
    return nn.Sequential(
        _convolution(4, width, stride=2, norm=False),
        _convolution(width, 2 * width, stride=2),
        _convolution(2 * width, 4 * width, stride=2),
        _convolution(4 * width, 8 * width, stride=1),
        nn.Conv2d(8 * width, 1, 4, padding=1),
    )


def _convolution(inputs: int, outputs: int, stride: int, norm: bool = True) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 4, stride, 1, bias=not norm),
        nn.BatchNorm2d(outputs) if norm else nn.Identity(),
        nn.LeakyReLU(0.2, inplace=True),
    )

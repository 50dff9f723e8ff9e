"""Colour arithmetic on batches of (B, 3, H, W) float images in 0..255, on any device."""

import torch
from torch import Tensor


def per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def mix(images: Tensor, matrix: Tensor) -> Tensor:
    """Apply a (K, 3) matrix to every pixel."""
    return (images.permute(0, 2, 3, 1) @ matrix.T.to(images)).permute(0, 3, 1, 2)


def grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def blend(images: Tensor, other: Tensor | float, factor: Tensor) -> Tensor:
    """Brightness (towards 0), contrast (towards the mean grey) and saturation (towards grey), as in Pillow."""
    return (other + per_image(factor) * (images - other)).clamp_(0, 255)


def mean_grey(images: Tensor) -> Tensor:
    return grey(images.mean((2, 3), keepdim=True))


def shift_hue(images: Tensor, turns: Tensor | float) -> Tensor:
    """H ← H + turns in HSV. Value and chroma do not change, so neither needs converting."""
    red, green, blue = images.unbind(1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    safe = chroma.clamp_min(1e-6)
    sixths = torch.where(
        value == blue,
        4 + (red - green) / safe,
        torch.where(value == green, 2 + (blue - red) / safe, (green - blue) / safe),
    )
    sixths = sixths + 6 * (turns.view(-1, 1, 1) if isinstance(turns, Tensor) else turns)
    channels = []
    for centre in (0, 2, 4):  # a channel is at its peak within one sixth of its own hue, and at its floor beyond two
        distance = sixths - centre
        distance = (distance - 6 * (distance / 6).round_()).abs_()
        channels.append(value - chroma * (distance - 1).clamp_(0, 1))
    return torch.stack(channels, dim=1)

"""A random look: what another laboratory's stains and scanner could do to a tile. Batched on the device."""

from math import pi

import torch
from torch import Tensor
from torch.nn import functional as F

from slidebag.colour import per_image, shift_hue
from slidebag.transforms.augmentations.batched import between, blur
from slidebag.transforms.stains.maps import VECTORS

RESTYLED = 0.8
UNMIX = torch.from_numpy(VECTORS).pinverse()
RGB_TO_YCC = torch.tensor([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
# The quantisation tables of the JPEG standard (ITU-T T.81, annex K).
LUMA_STEPS = torch.tensor([
    [16, 11, 10, 16, 24, 40, 51, 61], [12, 12, 14, 19, 26, 58, 60, 55], [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62], [18, 22, 37, 56, 68, 109, 103, 77], [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101], [72, 92, 95, 98, 112, 100, 103, 99],
])  # fmt: skip
CHROMA_STEPS = F.pad(
    torch.tensor([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]), [0, 4, 0, 4], value=99
)
DCT = F.normalize((pi / 8 * torch.arange(8)[:, None] * (torch.arange(8) + 0.5)).cos())


def random_look(images: Tensor, uniforms: Tensor) -> Tensor:
    """Every tile is flipped and turned. Eight in ten also get, in turn:

    stain        haematoxylin's and eosin's density, each × 0.6 to 1.4
    colour       each channel's density × 0.75 to 1.3, brightness ± 10%, and hue ± 0.05
    focus        anything from a blur with σ up to 1.2 px to the sharpening that would undo it
    compression  JPEG at quality 15 to 95, more often low than high
    """
    for column, turned in enumerate((lambda x: x.flip(2), lambda x: x.flip(3), lambda x: x.mT)):
        images = torch.where(per_image(uniforms[:, column] < 0.5), turned(images), images)
    images = images.contiguous().float()
    styled = restain(images, between(uniforms[:, 3:5], 0.6, 1.4), between(uniforms[:, 5:8], 0.75, 1.3))
    styled = (styled * per_image(between(uniforms[:, 8], 0.9, 1.1))).clamp_(0, 255)
    styled = shift_hue(styled, between(uniforms[:, 9], -0.05, 0.05))
    soft = blur(styled, between(uniforms[:, 10], 0.5, 1.2))
    styled = styled.lerp(soft, per_image(between(uniforms[:, 11], -1, 1.5).clamp_max(1))).clamp_(0, 255)
    styled = compress(styled, 15 * (95 / 15) ** uniforms[:, 12])
    return torch.where(per_image(uniforms[:, 13] < RESTYLED), styled, images)


def restain(images: Tensor, stains: Tensor, channels: Tensor) -> Tensor:
    """Scale the optical density of the two stains by (B, 2) factors, then that of the channels by (B, 3)."""
    vectors = torch.from_numpy(VECTORS).to(images)
    change = torch.eye(3).to(images) + (vectors * (stains - 1)[:, None]) @ UNMIX.to(images)
    logs = _mixed(((images + 1) / 256).log_(), channels[:, :, None] * change)
    return logs.exp_().mul_(256).sub_(1).clamp_(0, 255)


def compress(images: Tensor, quality: Tensor) -> Tensor:
    """What JPEG loses at these (B,) qualities: chroma at half the resolution, and rounded cosine coefficients."""
    height, width = images.shape[2:]
    planes = _mixed(F.pad(images - 128, [0, -width % 16, 0, -height % 16], mode="replicate"), RGB_TO_YCC)
    scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)
    luma, chroma = _quantized(planes[:, :1], LUMA_STEPS, scale), F.avg_pool2d(planes[:, 1:], 2)
    chroma = F.interpolate(_quantized(chroma, CHROMA_STEPS, scale), scale_factor=2, mode="bilinear")
    return (_mixed(torch.cat([luma, chroma], 1), RGB_TO_YCC.inverse())[..., :height, :width] + 128).clamp_(0, 255)


def _quantized(planes: Tensor, table: Tensor, scale: Tensor) -> Tensor:
    basis = torch.kron(DCT, DCT).to(planes)
    steps = (table.flatten().to(planes) * scale.view(-1, 1, 1, 1, 1) + 0.5).floor().clamp(1, 255)
    blocks = planes.unfold(2, 8, 8).unfold(3, 8, 8).flatten(4)  # (B, planes, rows, columns, 64)
    blocks = ((blocks @ basis.T / steps).round() * steps) @ basis
    return blocks.unflatten(4, (8, 8)).transpose(3, 4).reshape(planes.shape)


def _mixed(images: Tensor, matrix: Tensor) -> Tensor:
    """By one (3, 3) matrix, or one for each image. Channels stay apart in memory, which the other steps need."""
    return (matrix.to(images).expand(len(images), 3, 3) @ images.flatten(2)).view(images.shape)

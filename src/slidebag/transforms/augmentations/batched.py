"""The papers' augmentations, batched on the device.

Each is a pure function of (B, 3, H, W) images in 0..255 and (B, UNIFORMS) random numbers. So a tile's augmentation does
not depend on its batch, and can be repeated exactly when activations are recomputed.
"""

from math import log, pi

import torch
from torch import Tensor
from torch.nn import functional as F

from slidebag.colour import blend, grey, mean_grey, per_image, shift_hue

UNIFORMS = 16
BLUR_RADIUS = 6  # three times the largest σ


def vib_augment(images: Tensor, uniforms: Tensor) -> Tensor:
    """Stage 2's: brightness and contrast 0.8 to 1.2, any rotation on black, a crop of 70 to 100%, and both flips.

    The three geometric steps are one resampling.
    """
    images = blend(images.float(), 0.0, between(uniforms[:, 0], 0.8, 1.2))
    images = blend(images, mean_grey(images), between(uniforms[:, 1], 0.8, 1.2))
    angle = between(uniforms[:, 2], -pi, pi)
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).view(-1, 2, 2)
    return _sample(images, rotation @ _crop(uniforms[:, 3:7], 0.7, flips=uniforms[:, 7:9] < 0.5), "zeros")


def mocov2_augment(images: Tensor, uniforms: Tensor) -> Tensor:
    """MoCo v2's: a crop of 20 to 100% and a flip, colour jitter (p = 0.8), greyscale (0.2) and blur (0.5)."""
    flips = torch.stack([uniforms[:, 4] < 0.5, uniforms[:, 4] < 0], dim=1)
    images = _sample(images.float(), _crop(uniforms[:, :4], 0.2, flips), "border")
    jittered = blend(images, 0.0, between(uniforms[:, 5], 0.6, 1.4))
    jittered = blend(jittered, mean_grey(jittered), between(uniforms[:, 6], 0.6, 1.4))
    jittered = blend(jittered, grey(jittered), between(uniforms[:, 7], 0.6, 1.4))
    jittered = shift_hue(jittered, between(uniforms[:, 8], -0.1, 0.1))
    images = torch.where(per_image(uniforms[:, 9] < 0.8), jittered, images)
    images = torch.where(per_image(uniforms[:, 10] < 0.2), grey(images), images)
    return torch.where(per_image(uniforms[:, 11] < 0.5), blur(images, between(uniforms[:, 12], 0.1, 2.0)), images)


def between(uniform: Tensor, low: float, high: float) -> Tensor:
    return low + uniform * (high - low)


def _crop(uniforms: Tensor, least_area: float, flips: Tensor) -> Tensor:
    """(B, 2, 3) maps from the output into a random crop, with an aspect ratio from 3/4 to 4/3 that fits the tile."""
    area = between(uniforms[:, 0], least_area, 1.0)
    ratio = (between(uniforms[:, 1], -1, 1) * (-area.log()).clamp_max(log(4 / 3))).exp()
    sides = torch.stack([area * ratio, area / ratio], dim=1).sqrt()
    centres = between(uniforms[:, 2:4], -1, 1) * (1 - sides)
    return torch.cat([torch.diag_embed(torch.where(flips, -sides, sides)), centres[:, :, None]], dim=2)


def _sample(images: Tensor, maps: Tensor, padding: str) -> Tensor:
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigma[:, None]) ** 2).softmax(1).repeat_interleave(3, dim=0)
    planes = F.pad(images, [BLUR_RADIUS] * 4, mode="reflect").flatten(0, 1)[None]
    for kernel in (kernels[:, None, None, :], kernels[:, None, :, None]):
        planes = F.conv2d(planes, kernel, groups=len(kernels))
    return planes.reshape(images.shape)

"""The corruptions of Camelyon-16-C (Zhang et al., MICCAI 2022), and those of the `imagecorruptions` package."""

import io
import threading
from itertools import takewhile

import numpy as np
import simplejpeg
import torch
from PIL import Image
from torch import Tensor

from slidebag.errors import SlidebagError
from slidebag.features.colour import shift_hue
from slidebag.plan.specs import Corruption

JPEG_QUALITY = (25, 18, 15, 10, 7)
BRIGHTNESS_STEP, HUE_STEP = 0.05, 0.02  # per level of severity
ON_DEVICE = ("brightness", "hue")
CPU_PIXELS = 2 * 256 * 256  # small pieces stay in the processor's cache through the many passes over them
_global_generator = threading.Lock()


class Corrupter:
    """Applies a spec's corruptions in turn: the leading ones that need the host there, and the rest on the device."""

    def __init__(self, spec: Corruption) -> None:
        self.severity = spec.severity
        self.leading = tuple(takewhile(lambda name: name not in ON_DEVICE, spec.names))
        self.trailing = spec.names[len(self.leading) :]

    def on_host(self, tiles: np.ndarray, seeds: list[list[int]], names: tuple[str, ...] | None = None) -> np.ndarray:
        """(B, H, W, 3) uint8, changed in place."""
        for name in self.leading if names is None else names:
            for tile, seed in zip(tiles, seeds, strict=True):
                tile[:] = (
                    _jpeg(tile, self.severity) if name == "jpeg" else _from_package(name, tile, self.severity, seed)
                )
        return tiles

    def on_device(self, images: Tensor, seeds: list[list[int]]) -> Tensor:
        """(B, 3, H, W) uint8."""
        for name in self.trailing:
            if name in ON_DEVICE:
                step = max(1, CPU_PIXELS // images[0, 0].numel()) if images.is_cpu else len(images)
                change = _brighten if name == "brightness" else _rotate_hue
                # Truncated to 8 bits, as in the benchmark; the nudge keeps 254.99999 from becoming 254.
                parts = (change(part.contiguous().float(), self.severity) for part in images.split(step))
                images = torch.cat([part.add_(1e-3).to(torch.uint8) for part in parts])
            else:
                tiles = self.on_host(images.permute(0, 2, 3, 1).cpu().numpy().copy(), seeds, (name,))
                images = torch.from_numpy(tiles).to(images.device).permute(0, 3, 1, 2)
        return images


def _brighten(images: Tensor, severity: int) -> Tensor:
    """V ← min(V + c, 1) in HSV: each pixel is scaled, and black, which has no hue, turns grey."""
    images = images.clamp_min_(1e-6)
    value = torch.maximum(torch.maximum(images[:, :1], images[:, 1:2]), images[:, 2:])
    return images.mul_((value + 255 * BRIGHTNESS_STEP * severity).clamp_max_(255).div_(value))


def _rotate_hue(images: Tensor, severity: int) -> Tensor:
    return shift_hue(images, HUE_STEP * severity)


def _jpeg(tile: np.ndarray, severity: int) -> np.ndarray:
    Image.fromarray(tile).save(data := io.BytesIO(), "JPEG", quality=JPEG_QUALITY[severity - 1])
    return simplejpeg.decode_jpeg(data.getvalue())


def _from_package(name: str, tile: np.ndarray, severity: int, seed: list[int]) -> np.ndarray:
    try:
        from imagecorruptions import corrupt  # only now: it loads OpenCV's desktop build
    except ImportError as error:
        raise SlidebagError(
            f"The corruption '{name}' needs the `corruptions` extra and libGL ({error}). "
            "Install imagecorruptions-imaug."
        ) from error
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    own_seed = {"seed": number} if name in ("impulse_noise", "glass_blur") else {}
    with _global_generator:  # the others draw from NumPy's
        np.random.seed(number)
        return corrupt(tile, severity, name.removeprefix("imagecorruptions_"), **own_seed)

"""Applying several corruptions in turn."""

from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from slidebag.store.specs import Corruption
from slidebag.transforms.base import CORRUPTERS, Corrupter

CPU_PIXELS = 2 * 256 * 256  # small pieces stay in the processor's cache through the many passes over them


class CorruptionChain:
    """The leading corruptions that need the host are applied as tiles are read, and the rest on the device."""

    def __init__(self, spec: Corruption) -> None:
        self.severity, corrupters = spec.severity, [CORRUPTERS[name]() for name in spec.names]
        self.leading = list(takewhile(lambda each: each.on_host, corrupters))
        self.trailing = corrupters[len(self.leading) :]

    def on_host(self, tiles: np.ndarray, seeds: list[list[int]]) -> np.ndarray:
        """(B, H, W, 3) uint8, changed in place."""
        for corrupter in self.leading:
            self._each_tile(corrupter, tiles, seeds)
        return tiles

    def on_device(self, images: Tensor, seeds: list[list[int]]) -> Tensor:
        """(B, 3, H, W) uint8."""
        for corrupter in self.trailing:
            if corrupter.on_host:
                self._each_tile(corrupter, tiles := images.permute(0, 2, 3, 1).cpu().numpy().copy(), seeds)
                images = torch.from_numpy(tiles).to(images.device).permute(0, 3, 1, 2)
            else:
                step = max(1, CPU_PIXELS // images[0, 0].numel()) if images.is_cpu else len(images)
                parts = (corrupter.of_batch(part.contiguous().float(), self.severity) for part in images.split(step))
                # Truncated to 8 bits, as in the benchmark; the nudge keeps 254.99999 from becoming 254.
                images = torch.cat([part.add_(1e-3).to(torch.uint8) for part in parts])
        return images

    def _each_tile(self, corrupter: Corrupter, tiles: np.ndarray, seeds: list[list[int]]) -> None:
        for tile, seed in zip(tiles, seeds, strict=True):
            tile[:] = corrupter.of_tile(tile, self.severity, seed)

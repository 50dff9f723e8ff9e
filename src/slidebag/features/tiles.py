"""A slide's tiles as an encoder sees them: read ahead on threads, moved to the device, and transformed there."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from math import isqrt
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from slidebag.concurrency import read_ahead
from slidebag.files import load_about, load_arrays
from slidebag.slides.grid import Grid
from slidebag.slides.slide import Slide
from slidebag.store.specs import Features, Normalizer
from slidebag.transforms.augmentations.batched import UNIFORMS
from slidebag.transforms.base import AUGMENTATIONS, STAINS, LearnedStain
from slidebag.transforms.corruptions.chain import CorruptionChain

BATCH_PIXELS = 64 * 256 * 256
# A bag's rows come a square of this many tile pixels at a time. TransMIL and DTFD-MIL depend on that order, so it is
# part of the feature format: changing it means raising the VERSION of the Features spec.
PATCH_SIDE = 2048
CPU_PIXELS = 4 * 256 * 256  # transformed at a time, to stay in the cache
STAIN_TILES, STAIN_PIXELS = 128, 200_000
STAIN_BATCH = 8 * 3 * 256 * 256  # values, for a learned normaliser
Locate = Callable[[Path], Path]  # from a path in the store to the file that stands in for it


class TileReader:
    """`identity` seeds whatever is random about a tile, together with its position."""

    def __init__(
        self, slide: Slide, grid: Grid, spec: Features, device: torch.device, identity: str, locate: Locate = Path
    ) -> None:
        assert spec.tiling
        self.slide, self.grid, self.spec, self.device = slide, grid, spec, device
        self.seed = zlib.crc32(identity.encode())
        self.scale = slide.scale(spec.tiling.mpp, spec.tiling.size, spec.tiling.tolerance)
        self.corruptions = spec.corruption and CorruptionChain(spec.corruption)
        self.augmentation = spec.augment and AUGMENTATIONS.chosen(spec.augment)
        self.stain: Callable[[Tensor], Tensor] | None = None
        if spec.normalizer:
            path = locate(spec.normalizer.path)
            self.stain = _learned(spec.normalizer.model_dump_json(), path, load_about(path)["checksum"], device)
        elif spec.stain:
            self.stain = STAINS.chosen(spec.stain).fit(self._sample_pixels())

    def batches(self, indices: np.ndarray, workers: int) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Indices into the grid, with their (B, 3, H, W) uint8 tiles on the device, corrupted if the spec says so.

        Undecodable tiles are left out.
        """
        return ((found, tiles) for found, (tiles,) in read_together([self], indices, workers))

    def transform(self, indices: np.ndarray, images: Tensor) -> Tensor:
        """Stain normalisation, then augmentation. Images stay in whole grey levels, as a saved tile's would."""
        step = max(1, CPU_PIXELS // self.grid.size**2) if images.is_cpu else len(images)
        if len(images) > step and (self.stain or self.augmentation):
            starts = range(0, len(images), step)
            return torch.cat([self.transform(indices[at : at + step], images[at : at + step]) for at in starts])
        if self.stain:
            images = self.stain(images).round_()
        if self.augmentation:
            uniforms = [np.random.default_rng(seed).random(UNIFORMS, np.float32) for seed in self._seeds(indices)]
            images = self.augmentation.apply(images, torch.from_numpy(np.stack(uniforms)).to(self.device)).round_()
        return images

    def spread(self, count: int) -> np.ndarray:
        """Indices of up to `count` tiles from all over the tissue, whatever the grid's order."""
        row_by_row = np.lexsort(self.grid.coords.T)
        return row_by_row[np.unique(np.linspace(0, len(row_by_row) - 1, count).round().astype(int))]

    def _neighbourhoods(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Batches of tiles from square patches of the slide, so that few stored tiles straddle two batches."""
        size = max(1, BATCH_PIXELS // self.grid.size**2)
        patch = self.grid.coords[indices] // (max(1, PATCH_SIDE // self.grid.size) * self.grid.footprint)
        ordered = indices[np.lexsort((patch[:, 0], patch[:, 1]))]
        for start in range(0, len(ordered), size):
            yield ordered[start : start + size]

    def _on_host(self, indices: np.ndarray, pixels: np.ndarray) -> Tensor:
        if self.corruptions:
            pixels = self.corruptions.on_host(pixels.copy(), self._seeds(indices))
        return torch.from_numpy(pixels).pin_memory() if self.device.type == "cuda" else torch.from_numpy(pixels)

    def _on_device(self, indices: np.ndarray, tiles: Tensor) -> Tensor:
        images = tiles.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        return self.corruptions.on_device(images, self._seeds(indices)) if self.corruptions else images

    def _seeds(self, indices: np.ndarray) -> list[list[int]]:
        return [[self.seed, x, y] for x, y in self.grid.coords[indices].tolist()]

    def _sample_pixels(self) -> np.ndarray:
        chosen = self.spread(STAIN_TILES)
        step = max(1, isqrt(len(chosen) * self.grid.size**2 // STAIN_PIXELS))
        samples = [
            tiles[:, :, ::step, ::step].permute(0, 2, 3, 1).reshape(-1, 3).cpu() for _, tiles in self.batches(chosen, 1)
        ]
        return torch.cat(samples).numpy() if samples else np.empty((0, 3), np.uint8)


def read_together(
    readers: Sequence[TileReader], indices: np.ndarray, workers: int
) -> Iterator[tuple[np.ndarray, Iterator[Tensor]]]:
    """The `batches` of several readers of one slide and grid, from one decoding."""
    first = readers[0]

    def read(indices: np.ndarray) -> tuple[np.ndarray, list[Tensor]]:
        pixels, intact = first.slide.read(first.grid.coords[indices], first.scale)
        if not intact.all():
            indices, pixels = indices[intact], pixels[intact]
        return indices, [reader._on_host(indices, pixels) for reader in readers]

    for found, views in read_ahead(read, first._neighbourhoods(indices), workers):
        if len(found):
            yield found, map(TileReader._on_device, readers, repeat(found), views)


@lru_cache(maxsize=16)
def _learned(spec: str, path: Path, _content: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Loaded once for all slides."""
    stain = STAINS.chosen(Normalizer.model_validate_json(spec).stain)
    assert isinstance(stain, LearnedStain)
    with torch.device("meta"):
        network = stain.network()
    state = {name: torch.from_numpy(value) for name, value in load_arrays(path, "model.").items()}
    network.load_state_dict(state, assign=True)
    network.requires_grad_(False).eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return lambda images: torch.cat([network(part) for part in images.split(max(1, STAIN_BATCH // images[0].numel()))])

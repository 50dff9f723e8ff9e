"""Serving bags to a model: from memory while they fit, and from disk with read-ahead when they do not."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from slidebag.concurrency import read_ahead
from slidebag.mil.contract import Aggregate, BagModel

GAP = 8  # tiles, between the slides of one bag


@dataclass(frozen=True)
class Bag:
    """The tiles of one or more slides."""

    tiles: Tensor  # (N, D) features or, in stage 2, (N, H, W, 3) pixels
    coords: Tensor | None = None  # (N, 2) x and y, in tiles; imported features have none

    @classmethod
    def of(cls, tiles: Sequence[np.ndarray], coords: Sequence[np.ndarray] | None = None) -> Self:
        """From each slide's arrays. The slides lie side by side, so that no tile neighbours another slide's."""
        joined = torch.from_numpy(tiles[0] if len(tiles) == 1 else np.concatenate(tiles))
        if coords is None:
            return cls(joined)
        lefts = np.cumsum([0, *(np.ceil(each[:, 0].max()) + 1 + GAP for each in coords[:-1])])
        placed = [np.add(each, (left, 0)) for each, left in zip(coords, lefts, strict=True)]
        return cls(joined, torch.from_numpy(np.concatenate(placed)).float())

    def to(self, device: torch.device) -> Bag:
        tiles = self.tiles.to(device, non_blocking=device.type == "cuda")
        return Bag(tiles, None if self.coords is None else self.coords.to(device, non_blocking=device.type == "cuda"))

    def pinned(self) -> Bag:
        """So that its copy to a GPU overlaps with computing."""
        return Bag(self.tiles.pin_memory(), None if self.coords is None else self.coords.pin_memory())

    def only(self, rows: np.ndarray, pixels: np.ndarray | None = None) -> Bag:
        """Those of its tiles, with their `pixels` in place of their features if these are given."""
        index = torch.from_numpy(rows)
        tiles = self.tiles[index] if pixels is None else torch.from_numpy(pixels)
        return Bag(tiles, None if self.coords is None else self.coords[index])

    def through(self, model: BagModel, label: Tensor | None = None) -> Aggregate:
        return model(self.tiles, label, **{"coords": self.coords} if model.aggregator.needs_coords else {})


class Bags:
    """Keeps the first bags that it reads, up to `budget` bytes on `device`. Where a bag comes from changes nothing."""

    def __init__(self, read: Callable[[Any], Bag], device: torch.device, budget: int) -> None:
        self.read, self.device, self.budget = read, device, budget
        self._kept: dict[Hashable, Bag] = {}
        self._used = 0

    def stream(self, names: Iterable[Hashable]) -> Iterator[Bag]:
        names = list(names)
        missing = [name not in self._kept for name in names]
        loaded = read_ahead(
            self._load, (name for name, absent in zip(names, missing, strict=True) if absent), workers=2
        )
        for name, absent in zip(names, missing, strict=True):
            yield self._keep(name, next(loaded).to(self.device)) if absent else self._kept[name]

    def _load(self, name: Hashable) -> Bag:
        return self.read(name).pinned() if self.device.type == "cuda" else self.read(name)

    def _keep(self, name: Hashable, bag: Bag) -> Bag:
        if name not in self._kept and self._used + bag.tiles.nbytes <= self.budget:
            self._kept[name] = bag
            self._used += bag.tiles.nbytes
        return bag

    def keep_only(self, names: Iterable[Hashable]) -> None:
        """Make room before a run on other bags."""
        self._kept = {name: self._kept[name] for name in names if name in self._kept}
        self._used = sum(bag.tiles.nbytes for bag in self._kept.values())

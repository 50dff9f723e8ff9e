"""Serving bags to a model: from memory while they fit, and from disk with read-ahead when they do not."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from slidebag.concurrency import read_ahead


class Bags:
    """Keeps the first bags that it reads, up to `budget` bytes on `device`. Where a bag comes from changes nothing."""

    def __init__(self, read: Callable[[Path], np.ndarray], device: torch.device, budget: int) -> None:
        self.read, self.device, self.budget = read, device, budget
        self._kept: dict[Path, Tensor] = {}
        self._used = 0

    def stream(self, paths: Iterable[Path]) -> Iterator[Tensor]:
        paths = list(paths)
        missing = [path not in self._kept for path in paths]
        loaded = read_ahead(self.read, (path for path, absent in zip(paths, missing, strict=True) if absent), workers=2)
        for path, absent in zip(paths, missing, strict=True):
            yield self._keep(path, next(loaded)) if absent else self._kept[path]

    def _keep(self, path: Path, array: np.ndarray) -> Tensor:
        bag = torch.from_numpy(array).to(self.device)
        if path not in self._kept and self._used + bag.nbytes <= self.budget:
            self._kept[path] = bag
            self._used += bag.nbytes
        return bag

    def keep_only(self, paths: Iterable[Path]) -> None:
        """Make room before a run on other bags."""
        self._kept = {path: self._kept[path] for path in paths if path in self._kept}
        self._used = sum(bag.nbytes for bag in self._kept.values())

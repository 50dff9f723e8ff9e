"""A trained run's verdict on one bag."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slidebag.devices import exact_float32
from slidebag.methods.vib.gate import Gated
from slidebag.methods.vib.selection import choose_tiles
from slidebag.mil.bags import Bag
from slidebag.models.assembly import Assembler
from slidebag.store.specs import Run


@dataclass(frozen=True)
class Verdict:
    prediction: np.ndarray  # (C,)
    embedding: np.ndarray  # (W,)
    tiles: dict[str, np.ndarray]  # `attention`, (N,) or (C, N), and in stages 1 and 2 `gate` and `selected`


class Scorer:
    """`top_k` is stage 1's K; stage 2 keeps the K that it was trained with."""

    def __init__(self, assembler: Assembler, run: Run, top_k: int | None) -> None:
        self.run, self.top_k = run, run.tuning.top_k if run.tuning else top_k
        self.model = assembler.trained(run)
        self.selector = self.model if isinstance(self.model, Gated) else assembler.selector(run)

    @torch.no_grad()
    @exact_float32()
    def __call__(self, name: str, bag: Bag, read: Callable[[np.ndarray], np.ndarray]) -> Verdict:
        """`bag` holds features, and `read` gives the pixels of chosen tiles, which only stage 2 needs."""
        tiles, count = {}, len(bag.tiles)
        if self.top_k:
            chosen = choose_tiles(self.selector, bag.tiles, self.top_k, self.run.seed, name)
            tiles["selected"] = np.isin(np.arange(count), chosen)
        if self.selector:
            tiles["gate"] = self.selector.gate(bag.tiles).cpu().numpy()
        if self.run.tuning:
            found = bag.only(chosen, read(chosen)).through(self.model)
            scores = _compact(found.scores)
            tiles["attention"] = np.full((*scores.shape[:-1], count), np.nan, np.float32)
            tiles["attention"][..., chosen] = scores
        else:
            found = bag.through(self.model)
            tiles["attention"] = _compact(found.scores)
            if self.top_k and len(chosen) < count:
                found = bag.only(chosen).through(self.model)
        prediction = self.model.aggregator.objective.link(found.logits)
        return Verdict(prediction.cpu().numpy(), found.embedding.flatten().cpu().numpy(), tiles)


def _compact(scores: Tensor) -> np.ndarray:
    """One row, if that serves all classes."""
    return (scores[0] if (scores == scores[0]).all() else scores).float().cpu().numpy()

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
    # `attention`, (N,) or (C, N); `evidence`, (C, N); and in stages 1 and 2, `gate` and `selected`
    tiles: dict[str, np.ndarray]


class Scorer:
    """`top_k` is stage 1's K; stage 2 keeps the K that it was trained with."""

    def __init__(self, assembler: Assembler, run: Run, top_k: int | None) -> None:
        self.run, self.top_k = run, run.tuning.top_k if run.tuning else top_k
        self.model = assembler.trained(run)
        self.selector = self.model if isinstance(self.model, Gated) else assembler.selector(run)

    @torch.no_grad()
    @exact_float32()
    def __call__(self, name: str, bag: Bag, read: Callable[[np.ndarray], np.ndarray], evidence: bool = True) -> Verdict:
        """`bag` holds features, and `read` gives the pixels of chosen tiles, which only stage 2 needs."""
        tiles, count = {}, len(bag.tiles)
        if self.top_k:
            chosen = choose_tiles(self.selector, bag.tiles, self.top_k, self.run.seed, name)
            tiles["selected"] = np.isin(np.arange(count), chosen)
        if self.selector:
            tiles["gate"] = self.selector.gate(bag.tiles).cpu().numpy()
        aggregator, given = self.model.aggregator, []
        with aggregator.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):  # its view of the tiles
            found = (bag.only(chosen, read(chosen)) if self.run.tuning else bag).through(self.model)
        scores = {"attention": _compact(found.scores)}
        if self.top_k and not self.run.tuning and len(chosen) < count:
            found = bag.only(chosen).through(self.model)
        if evidence:
            by_tile = aggregator.objective.evidence(aggregator.alone(given[0]), found.logits)
            scores["evidence"] = by_tile.T.float().contiguous().cpu().numpy()
        for kind, values in scores.items():
            tiles[kind] = np.full((*values.shape[:-1], count), np.nan, np.float32)
            tiles[kind][..., chosen if self.run.tuning else slice(None)] = values
        prediction = aggregator.objective.link(found.logits)
        return Verdict(prediction.cpu().numpy(), found.embedding.flatten().cpu().numpy(), tiles)


def _compact(scores: Tensor) -> np.ndarray:
    """One row, if that serves all classes."""
    return (scores[0] if (scores == scores[0]).all() else scores).float().cpu().numpy()

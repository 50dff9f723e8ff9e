"""A trained run's verdict on one slide."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slidebag.models.assembly import Assembler
from slidebag.plan.specs import Run
from slidebag.vib.gate import Gated
from slidebag.vib.selection import choose_tiles


@dataclass(frozen=True)
class Verdict:
    probabilities: np.ndarray  # (C,)
    tiles: dict[str, np.ndarray]  # `attention`, (N,) or (C, N), and in stages 1 and 2 `gate` and `selected`


class Scorer:
    """`top_k` is stage 1's K; stage 2 keeps the K that it was trained with."""

    def __init__(self, assembler: Assembler, run: Run, top_k: int | None) -> None:
        self.run, self.top_k = run, run.tuning.top_k if run.tuning else top_k
        self.model = assembler.trained(run)
        self.selector = self.model if isinstance(self.model, Gated) else assembler.selector(run)

    @torch.no_grad()
    def __call__(self, slide: str, bag: Tensor, read: Callable[[np.ndarray], np.ndarray]) -> Verdict:
        """`bag` holds the slide's features, and `read` gives the pixels of chosen tiles, which only stage 2 needs."""
        tiles = {}
        if self.top_k:
            chosen = choose_tiles(self.selector, bag, self.top_k, self.run.seed, slide)
            tiles["selected"] = np.isin(np.arange(len(bag)), chosen)
        if self.selector:
            tiles["gate"] = self.selector.gate(bag).cpu().numpy()
        if self.run.tuning:
            output = self.model(torch.from_numpy(read(chosen)))
            tiles["attention"] = np.full((*output.scores.shape[:-1], len(bag)), np.nan, np.float32)
            tiles["attention"][..., chosen] = output.scores.cpu().numpy()
        else:
            output = self.model(bag)
            tiles["attention"] = output.scores.cpu().numpy()
            if self.top_k and len(chosen) < len(bag):
                output = self.model(bag[torch.from_numpy(chosen)])
        return Verdict(self.model.aggregator.probabilities(output.logits).cpu().numpy(), tiles)

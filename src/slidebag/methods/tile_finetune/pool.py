"""Choosing the tiles of each slide that are worth training on. Only their pixels are read, once, and wait on disk."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from slidebag.files import load_rows
from slidebag.methods.tile_finetune.evidence import first_guess, fit_probe
from slidebag.mil.bags import Bag
from slidebag.mil.contract import BagModel

PROBE_TILES, PROBE_VALUES = 256, 1 << 27  # a slide; and features in all, which take 0.5 GB


@dataclass(frozen=True)
class Source:
    """A training or validation slide."""

    name: str
    label: int
    features: Callable[[], Bag]
    lesion: np.ndarray | None = None  # (N,) the tiles within its outline, if outlines label the tiles


@dataclass(frozen=True)
class Chosen:
    """P tiles of one slide."""

    path: Path  # holds their pixels as `tiles`
    label: int
    evidence: Tensor  # (P, K), by the probe
    median: Tensor  # (K,) of the evidence of all the slide's tiles
    lesion: Tensor | None  # (P,)

    def pixels(self, row: int | None = None) -> Tensor:
        start, stop = (0, len(self.evidence)) if row is None else (row, row + 1)
        return torch.from_numpy(load_rows(self.path, "tiles", start, stop))


def probe_of(slides: Sequence[Source], guide: BagModel, marked: list[int], width: int, seed: int) -> nn.Linear:
    """Fitted on as many slides as fit in memory, taking each class in turn."""
    by_class = ([slide for slide in slides if slide.label == label] for label in {slide.label for slide in slides})
    count = max(len(marked) + 1, PROBE_VALUES // (PROBE_TILES * width))
    features, shown, possible, rng = [], [], [], np.random.default_rng(seed)
    for slide in islice(_in_turn(by_class), count):
        bag = slide.features().to(next(guide.parameters()).device)
        with torch.no_grad():
            attended = _best_first(bag.through(guide).scores[slide.label].cpu())
        rankings = [attended] if slide.lesion is None else [rng.permutation(np.flatnonzero(slide.lesion)), attended]
        rows = _picked(rankings, PROBE_TILES // 4 * len(rankings), PROBE_TILES, len(attended), rng)
        tiles, own = bag.only(rows).tiles, torch.tensor(marked) == slide.label
        if slide.lesion is not None:
            found = torch.from_numpy(slide.lesion[rows])
        else:
            found = first_guess(guide, tiles, slide.label) if own.any() else torch.zeros(len(rows), dtype=torch.bool)
        features.append(tiles.cpu())
        shown.append(found[:, None] & own)
        possible.append(own.expand(len(rows), -1))
    guessed = torch.cat(possible) if slides[0].lesion is None else None
    return fit_probe(torch.cat(features), list(map(len, features)), torch.cat(shown), guessed)


def training_rows(slide: Source, evidence: Tensor, marked: list[int], count: int, seed: list[int]) -> np.ndarray:
    """Its likeliest tiles of its own class, those most easily taken for another class, and random ones."""
    rng, own, rankings = np.random.default_rng(seed), torch.tensor(marked) == slide.label, []
    if slide.lesion is not None:  # not the likeliest tiles outside the outline: they may be lesion that it missed
        rankings.append(rng.permutation(np.flatnonzero(slide.lesion)))
    elif own.any():
        rankings.append(_best_first(evidence[:, own][:, 0]))
    if not own.all():
        rankings.append(_best_first(evidence[:, ~own].amax(1)))
    return _picked(rankings, count * 3 // 4 if own.any() else count // 2, count, len(evidence), rng)


def validation_rows(evidence: Tensor, count: int) -> np.ndarray:
    """Those that could decide the slide, for any class. Its label has no say."""
    return np.sort(list(islice(dict.fromkeys(_in_turn(map(_best_first, evidence.T))), count)))


def _picked(rankings: list[np.ndarray], ranked: int, count: int, tiles: int, rng: np.random.Generator) -> np.ndarray:
    """`ranked` rows from the tops of the rankings, filled up to `count` at random."""
    first = list(islice(dict.fromkeys(_in_turn(ranking[:ranked] for ranking in rankings)), ranked))
    return np.sort(list(islice(dict.fromkeys([*first, *rng.permutation(tiles)[:count]]), count)))


def _best_first(scores: Tensor) -> np.ndarray:
    return scores.argsort(descending=True, stable=True).numpy()


def _in_turn(sequences: Iterable[Iterable]) -> Iterable:
    return (item for items in zip_longest(*sequences) for item in items if item is not None)

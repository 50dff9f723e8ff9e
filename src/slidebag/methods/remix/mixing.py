"""Reduce, then mix. K prototypes, D features."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from slidebag.methods.ibmil.dictionary import cluster
from slidebag.mil.bags import Bag, Bags
from slidebag.mil.training import Labelled

MIXES = ("replace", "append", "interpolate", "covary")
RANK = 32


@dataclass(frozen=True)
class Reduced:
    means: Bag  # (K, D), and where each cluster lies on average
    spreads: Tensor  # (K, RANK, D): S, with E[SᵀS] the cluster's covariance


def reduced_to(bag: Bag, count: int, seed: int) -> Reduced:
    """K-means, as for IBMIL's dictionary. A bag with fewer tiles, or fewer different ones, has fewer prototypes."""
    tiles, rng = bag.tiles.cpu().numpy(), np.random.default_rng(seed)
    means, members = cluster(tiles[:, None], min(count, len(tiles)), seed)
    groups = [members[:, 0] == number for number in range(len(means))]
    spreads = []
    for mean, group in zip(means, groups, strict=True):
        weights = rng.standard_normal((RANK, group.sum()), np.float32) / float(RANK * max(group.sum() - 1, 1)) ** 0.5
        spreads.append(weights @ (tiles[group] - mean))
    coords = None if bag.coords is None else torch.stack([bag.coords.cpu()[group].mean(0) for group in groups])
    return Reduced(Bag(torch.from_numpy(means), coords), torch.from_numpy(np.stack(spreads)))


def mix(own: Reduced, other: Reduced, mixes: Sequence[str], rate: float) -> Bag:
    """For each prototype x, whose nearest in the other bag is x′, each of `mixes` happens with probability `rate`:

        replace: x ← x′    append: x′    interpolate: append (1 − λ) x + λ x′    covary: append x + λ δ

    λ ~ U(0, 1) is one for the bag, and δ ~ N(0, the covariance of the cluster of x′).
    What is appended lies where x does.
    """
    x, strength = own.means.tiles, torch.rand(())
    nearest = torch.cdist(x, other.means.tiles).argmin(1)
    near, shifts = other.means.tiles[nearest], (torch.randn(len(x), 1, RANK) @ other.spreads[nearest])[:, 0]
    happens = {name: torch.rand(len(x)) < (rate if name in mixes else 0) for name in MIXES}
    added = {"append": near, "interpolate": x.lerp(near, strength), "covary": x + strength * shifts}
    tiles = [torch.where(happens["replace"][:, None], near, x), *(rows[happens[name]] for name, rows in added.items())]
    coords = own.means.coords
    if coords is not None:
        coords = torch.cat([coords, *(coords[happens[name]] for name in added)])
    return Bag(torch.cat(tiles), coords)


class Remixed(Bags):
    """Serves training bag number n mixed anew each time, with a bag of its class. Any other bag comes whole."""

    def __init__(self, whole: Bags, train: Labelled, count: int, mixes: Sequence[str], rate: float, seed: int) -> None:
        super().__init__(whole.read, whole.device, 0)
        self.whole, self.mixes, self.rate = whole, mixes, rate
        with threadpool_limits(1):  # or K-means' result would depend on the thread count
            self.reduced = [reduced_to(bag, count, seed) for bag in whole.stream(name for name, _ in train)]
        self.labels = [label for _, label in train]
        self.by_class: dict[int, list[Reduced]] = defaultdict(list)
        for reduced, label in zip(self.reduced, self.labels, strict=True):
            self.by_class[label].append(reduced)

    def stream(self, names: Iterable[Hashable]) -> Iterator[Bag]:
        names = list(names)
        whole = self.whole.stream(name for name in names if not isinstance(name, int))
        for name in names:
            if isinstance(name, int):
                peers = self.by_class[self.labels[name]]
                other = peers[int(torch.randint(len(peers), ()))]
                yield mix(self.reduced[name], other, self.mixes, self.rate).to(self.device)
            else:
                yield next(whole)

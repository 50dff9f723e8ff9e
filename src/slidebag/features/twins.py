"""Finding one slide's features under two names, whatever their file format, precision or row order."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np

SKETCHED, PROBES = 32, 4  # features of the mean; tiles
LEAST_VALUES = 16  # smaller bags can agree by chance


def twins[Name: Hashable](
    shapes: Mapping[Name, tuple[int, ...]], read: Callable[[Name], np.ndarray]
) -> Iterator[tuple[Name, Name]]:
    """Only bags that share their shape with another are read."""
    groups = defaultdict(list)
    for name, shape in shapes.items():
        groups[shape].append(name)
    for shape, names in groups.items():
        if len(names) < 2 or np.prod(shape) < LEAST_VALUES:
            continue
        sketches = np.array(
            [[_tolerance(bag), *bag[:, :SKETCHED].mean(axis=0, dtype=float)] for bag in map(read, names)]
        )
        for number, (tolerance, *mean) in enumerate(sketches):
            for earlier in np.flatnonzero(np.abs(sketches[:number, 1:] - mean).max(axis=1) <= tolerance):
                if _share_tiles(read(names[earlier]), read(names[number]), tolerance):
                    yield names[earlier], names[number]


def _tolerance(bag: np.ndarray) -> float:
    """What bfloat16 or four decimals can change, but always little beside the differences between its tiles."""
    return float(min(np.abs(bag).max() / 256 + 1e-4, 0.1 * np.sqrt(bag.var(axis=0).mean())))


def _share_tiles(bag: np.ndarray, other: np.ndarray, tolerance: float) -> bool:
    probes = bag[np.linspace(0, len(bag) - 1, PROBES).astype(int)]
    return all(np.abs(other - tile).max(axis=1).min() <= tolerance for tile in probes)

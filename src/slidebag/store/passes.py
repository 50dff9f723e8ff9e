"""Which features are made in one reading of a slide."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from slidebag.store.specs import Features

MOST_ENCODERS = 10  # held at once


def in_passes(specs: Iterable[Features]) -> Iterator[list[Features]]:
    """The features of one pass are of the same tiles."""
    groups: dict[tuple, dict[str, list[Features]]] = defaultdict(lambda: defaultdict(list))
    for spec in specs:
        tiles = tuple(part and part.key for part in (spec.tiling, spec.cascade, spec.screened))
        groups[tiles][spec.encoder.key].append(spec)
    for group in groups.values():
        by_encoder = list(group.values())
        for start in range(0, len(by_encoder), MOST_ENCODERS):
            yield [spec for same in by_encoder[start : start + MOST_ENCODERS] for spec in same]

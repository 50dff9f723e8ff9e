"""A set of slides that many runs share, so that what follows from it is worked out once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from math import ceil, log2

from slidebag.cohorts.samples import Sample
from slidebag.records import digest

SHARD_BYTES, SHARD_SLIDES = 16 << 30, 256


class SlideSet:
    def __init__(self, *groups: Iterable[Sample]) -> None:
        """Their union, in the order of the slides' keys."""
        union = {sample.id: sample for group in groups for sample in group}
        self.samples = sorted(union.values(), key=lambda sample: sample.key)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def keys(self) -> list[str]:
        return [sample.key for sample in self.samples]

    @cached_property
    def key(self) -> str:
        """Of the manifest that lists them."""
        return digest(self.keys)

    @cached_property
    def shards(self) -> list[SlideSet]:
        """Portions of one job each. A slide's key decides its shard, so a new slide disturbs only one."""
        wanted = max(1, sum(sample.size for sample in self) / SHARD_BYTES, len(self) / SHARD_SLIDES)
        count, groups = 2 ** ceil(log2(wanted)), defaultdict(list)
        for sample in self:
            groups[int(sample.key[:8], 16) % count].append(sample)
        return [SlideSet(group) for group in groups.values()]

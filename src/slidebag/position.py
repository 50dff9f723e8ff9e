"""Where this process is in its nested loops, such as epoch 3 of run 2."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

Level = tuple[str, int, int]  # the unit, and how many are done of how many

levels: list[Level] = []  # the outermost first


@contextmanager
def at(unit: str, done: int = 0, total: int = 0) -> Iterator[None]:
    """Without a total, `unit` says what it is doing."""
    depth = len(levels)
    levels.append((unit, done, total))
    try:
        yield
    finally:
        del levels[depth:]


def counted[Item](unit: str, items: Sequence[Item]) -> Iterator[Item]:
    for done, item in enumerate(items):
        with at(unit, done, len(items)):
            yield item


def share_done(position: Sequence[Level]) -> float:
    share = 0.0
    for _, done, total in reversed(position):
        share = (done + share) / total if total else 0.0
    return share

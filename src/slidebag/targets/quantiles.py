"""Strata for a quantity."""

from bisect import bisect_left
from collections.abc import Sequence

LEAST = 10  # bags in a stratum, so that each of five folds and their validation parts can have some


def quantile_ranges(values: Sequence[float], most: int) -> dict[float, str]:
    """By value, the name of its range. Up to `most` ranges hold about equally many, and equal values share one."""
    ordered = sorted(values)
    count = max(1, min(most, len(ordered) // LEAST))
    ends = [ordered[len(ordered) * part // count - 1] for part in range(1, count)]
    ranges: dict[int, list[float]] = {}
    for value in ordered:
        ranges.setdefault(bisect_left(ends, value), []).append(value)
    return {
        value: f"Q{number} ({members[0]:.5g} to {members[-1]:.5g})"
        for number, members in enumerate(ranges.values(), start=1)
        for value in members
    }

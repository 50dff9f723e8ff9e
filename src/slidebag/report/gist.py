"""A table at a glance, for the terminal and the top of the report."""

from typing import Any


def gist(section: dict[str, Any]) -> list[list[str]]:
    """The header and the rows of a main section: what tells them apart, the first metric, and the gain in that."""
    header, rows = section["header"], section["rows"]
    first = len(header) - header[::-1].index("Runs")
    names = [0, *(number for number in range(1, first - 2) if len({row[number] for row in rows}) > 1)]
    gain = header.index(f"Δ{header[first]}", first)
    shown = [*names, first, *[gain] * any(row[gain] for row in rows)]
    return [[row[number] for number in shown] for row in (header, *rows)]

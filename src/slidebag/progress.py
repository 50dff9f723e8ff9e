"""Progress bars, on the terminal even when a job's other output goes to its log."""

import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from slidebag.errors import SlidebagError, raise_all

Item = TypeVar("Item")
Advance = Callable[[int, int], None]


def progress_bars() -> Progress:
    console = Console(file=sys.__stderr__)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, redirect_stderr=False, disable=not console.is_terminal)


def for_each(items: Sequence[Item], title: str, work: Callable[[Item, Advance], None]) -> None:
    """One bad item costs no other: the errors are raised together at the end. `work` reports its tiles done and due."""
    problems = []
    with progress_bars() as progress:
        tiles = progress.add_task("Tiles", visible=False)

        def advance(done: int, total: int) -> None:
            progress.update(tiles, completed=done, total=total, visible=True)

        for item in progress.track(items, description=title):
            progress.reset(tiles, visible=False)
            try:
                work(item, advance)
            except SlidebagError as error:
                problems.append(str(error))
    raise_all(problems)

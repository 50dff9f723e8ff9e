"""Progress bars, on the terminal even when a job's other output goes to its log."""

import logging
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from slidebag.errors import SlidebagError, explain, is_disk_full, is_explainable, raise_all
from slidebag.position import counted

Advance = Callable[[int, int], None]


def progress_bars() -> Progress:
    console = Console(file=sys.__stderr__)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, redirect_stderr=False, disable=not console.is_terminal)


def for_each[Item](items: Sequence[Item], title: str, work: Callable[[Item, Advance], None]) -> None:
    """One bad item costs no other: the errors are raised together at the end. `work` reports its tiles done and due."""
    problems = []
    with progress_bars() as progress:
        tiles = progress.add_task("Tiles", visible=False)

        def advance(done: int, total: int) -> None:
            progress.update(tiles, completed=done, total=total, visible=True)

        for item in progress.track(counted("slide", items), len(items), description=title):
            progress.reset(tiles, visible=False)
            try:
                work(item, advance)
            except Exception as error:
                problems.append(failure(item, error))
    raise_all(problems)


def failure(item: object, error: Exception) -> str:
    """Why one item failed. A fault of slidebag's own says where it arose; only a job's log gets its traceback."""
    if is_disk_full(error) or isinstance(error, BrokenPipeError):
        raise error  # that is not this item's fault, and would fail all the rest
    if isinstance(error, SlidebagError):
        return str(error)
    if is_explainable(error):
        return f"{item}: {explain(error)}"
    logging.getLogger("slidebag").info("%s failed", item, exc_info=error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{item}: unexpected {error!r} at {Path(place.filename).name}:{place.lineno}. "
        "If it happens again, report it as a fault in slidebag."
    )

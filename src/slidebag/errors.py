"""Faults that the user can fix, and the wording they share."""

import errno
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class SlidebagError(Exception):
    """Bad input. The message names the file, the cause and the remedy, and is shown without a traceback."""


def listing(items: Iterable[object], most: int = 25) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    choices = {choice.casefold(): choice for choice in known}
    if close := get_close_matches(str(name).casefold(), choices, n=1):
        return f"unknown {kind} '{name}'. Did you mean '{choices[close[0]]}'?"
    return f"unknown {kind} '{name}'. " + (
        f"Choose from: {listing(choices.values())}." if choices else "None is defined."
    )


def briefly(error: Exception) -> str:
    """Of a library's error, to quote in one of ours."""
    return (" ".join(str(error).split())[:200] or type(error).__name__).rstrip(".")


def raise_all(problems: Iterable[str]) -> None:
    """Report every problem at once, each only once."""
    if message := "\n".join(dict.fromkeys(problems)):
        raise SlidebagError(message)


def require_extra(module: str, needed_by: str) -> None:
    """The `transformers` extra brings both that library and peft."""
    if not find_spec(module):
        raise SlidebagError(f"{needed_by} needs {module}. Install slidebag's `transformers` extra.")


def is_explainable(error: Exception) -> bool:
    """Whether the input or the machine is at fault, and not slidebag."""
    return isinstance(error, SlidebagError | OSError) or _out_of_memory(error)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the process with the message, and no traceback, unless slidebag itself is at fault."""
    try:
        yield
    except Exception as error:
        if not is_explainable(error):
            raise
        for line in explain(error).splitlines():
            print(f"Error: {line}", file=sys.stderr)
        raise SystemExit(1) from None


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _out_of_memory(error: Exception) -> bool:
    from_torch = isinstance(error, RuntimeError) and re.search("out of memory|can't allocate memory", str(error))
    return bool(from_torch) or isinstance(error, MemoryError)


def explain(error: Exception) -> str:
    if _out_of_memory(error):
        return "Memory ran out. Give the job more, or make bags smaller with a larger tile size or mpp."
    if not isinstance(error, OSError):
        return str(error)
    if is_disk_full(error):
        return f"The disk is full ({error}). Free some space and run the same command again: finished work is kept."
    return f"{error}. Check that the path exists and that you may use it, then run the same command again."

"""Shortening the start and end of a process that belongs to slidebag alone."""

import atexit
import gc
import os


def collect_garbage_rarely() -> None:
    """Importing torch and timm makes a million lasting objects. Rescanning them is a quarter of the time it takes."""
    gc.set_threshold(200_000)
    atexit.register(_leave_objects_be)


def _leave_objects_be() -> None:
    """The last thing that Python runs. Triton would go on to list the objects as leaks."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

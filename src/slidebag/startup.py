"""Shortening the start and end of a process that belongs to slidebag alone."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Importing torch and timm makes a million lasting objects. Rescanning them is a quarter of the time it takes."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

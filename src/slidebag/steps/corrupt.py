"""Encoding a test set whose features' spec names a corruption: the same tiles, changed on their way to the encoder."""

from slidebag.steps.encode import run

__all__ = ["run"]

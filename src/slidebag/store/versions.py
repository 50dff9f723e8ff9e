"""The version of a named output."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_version() -> str:
    """Tables, figures, models and the report are quick to make, so any change to slidebag makes them again."""
    sources = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".jinja"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def output_version(task_key: str) -> str:
    return f"{task_key}-{code_version()}"

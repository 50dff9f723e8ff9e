"""A job's receipt lists the files that it left in the store, with their sizes.

Snakemake deletes a job's outputs when the job starts or fails. So the receipt is the only declared output, and
finished slides and runs survive.
"""

from collections.abc import Iterable
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from slidebag.errors import SlidebagError
from slidebag.files import read_json, write_json
from slidebag.plan.paths import RUNNING


def write_receipt(receipt: Path, products: Iterable[Path]) -> None:
    write_json(receipt, {str(path): path.stat().st_size for path in products if path.exists()})


def drop_if_stale(receipt: Path) -> None:
    try:
        fresh = all(Path(name).stat().st_size == size for name, size in read_json(receipt).items())
    except (FileNotFoundError, ValueError):
        fresh = False
    if not fresh:
        receipt.unlink(missing_ok=True)


def lock_results() -> BaseFileLock:
    """Held for as long as the returned lock lives. Unlike Snakemake's own lock, it ends with a killed process."""
    lock = FileLock(RUNNING, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise SlidebagError(f"Another workflow is running in {Path.cwd()}. Wait for it to end, or stop it.") from error
    return lock

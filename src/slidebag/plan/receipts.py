"""A job's receipt lists the files that it left in the store, with their sizes.

Snakemake deletes a job's outputs when the job starts or fails. So the receipt is the only declared output, and
finished slides and runs survive.
"""

from collections.abc import Iterable
from pathlib import Path

from slidebag.files import read_json, write_json


def write_receipt(receipt: Path, products: Iterable[Path]) -> None:
    write_json(receipt, {str(path): path.stat().st_size for path in products if path.exists()})


def drop_if_stale(receipt: Path) -> None:
    try:
        fresh = all(Path(name).stat().st_size == size for name, size in read_json(receipt).items())
    except (FileNotFoundError, ValueError):
        fresh = False
    if not fresh:
        receipt.unlink(missing_ok=True)

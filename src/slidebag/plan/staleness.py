"""Deciding, at start-up, which finished jobs and named outputs no longer hold, and telling Snakemake."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from uuid import uuid4

from slidebag.files import read_json, write_json, write_text
from slidebag.plan.fingerprints import Fingerprints
from slidebag.plan.jobs import Job
from slidebag.plan.outputs import Key, Output, output_files, receipt_path, stamp_path
from slidebag.plan.paths import FORCED
from slidebag.plan.receipts import Receipt, read_receipt


@cache
def code_version() -> str:
    """Tables, figures, models and the report are quick to make, so any change to slidebag makes them again."""
    sources = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".jinja"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


def order_version(order_key: str) -> str:
    return f"{order_key}-{code_version()}"


class Audit:
    """A job whose files are merely gone is redone only when something needs them. Any other change spreads."""

    def __init__(self, jobs: Iterable[Job], fingerprints: Fingerprints) -> None:
        """Drops the receipts that do not hold. `jobs` come after all that they wait for."""
        self._outcomes: dict[str, str | None] = {}  # None for a job that is outdated
        self._standing: set[Job] = set()
        for job in jobs:
            if not job.receipt.exists():
                continue
            receipt = read_receipt(job.receipt)
            holds = receipt and self._upstream_holds(receipt, job.needs) and not receipt.files_differ(fingerprints)
            self._outcomes[str(job.receipt)] = receipt.outcome if receipt and holds else None
            if receipt and holds and not receipt.lacks_files:
                self._standing.add(job)
            else:
                job.receipt.unlink(missing_ok=True)

    def stamp(self, key: Key, output: Output) -> None:
        """A named output's path has no key. Its stamp is an input that changes whenever it must be made again."""
        receipt, stamp = read_receipt(receipt_path(*key)), stamp_path(*key)
        holds = (
            receipt
            and receipt.order == order_version(output.key)
            and not receipt.lacks_files
            and self._standing.issuperset(output.jobs)
            and self._upstream_holds(receipt, output.jobs)
        )
        if not stamp.exists() or (not holds and any(path.exists() for path in output_files(*key))):
            write_text(stamp, uuid4().hex)

    def _upstream_holds(self, receipt: Receipt, needs: list[Job]) -> bool:
        names = {str(each.receipt) for each in set(needs).union(*(job.ancestors for job in needs))}
        recorded = receipt.upstream
        return all(name in recorded and self._outcomes.get(name, recorded[name]) == recorded[name] for name in names)


def mark_forced(jobs: Iterable[Job]) -> None:
    """Until they have been replaced, these jobs' files count as not there. Nothing is deleted beforehand."""
    files = [path for job in jobs for path in job.task.products() if path.exists()]
    write_json(FORCED, {str(path): path.stat().st_mtime_ns for path in files})


def is_forced(path: Path) -> bool:
    marks = _marks(FORCED.absolute(), FORCED.stat().st_mtime_ns) if FORCED.exists() else {}
    return marks.get(str(path)) == path.stat().st_mtime_ns


@cache
def _marks(path: Path, _version: int) -> dict[str, int]:
    return read_json(path)

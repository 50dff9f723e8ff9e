"""Deciding, at start-up, which finished jobs and named outputs no longer hold, and telling Snakemake."""

from collections.abc import Iterable
from uuid import uuid4

from slidebag.files import write_text
from slidebag.graph.jobs import Job
from slidebag.graph.outputs import output_files, stamp_path
from slidebag.store.fingerprints import Fingerprints
from slidebag.store.receipts import Receipt, read_receipt
from slidebag.store.versions import output_version


class Audit:
    """A change to a job's files spreads to all jobs after it. So does their loss, unless they are spare."""

    def __init__(self, jobs: Iterable[Job], fingerprints: Fingerprints) -> None:
        """Drops the receipts that do not hold. `jobs` come after all that they wait for."""
        self._outcomes: dict[str, str | None] = {}  # None for a job that is outdated
        self._standing: set[Job] = set()
        for job in jobs:
            if job.task.SPARE and not job.receipt.exists():
                continue
            receipt = read_receipt(job.receipt)
            holds = receipt and self._upstream_holds(receipt, job) and not receipt.files_differ(fingerprints)
            if receipt and holds and not receipt.lacks_files:
                self._standing.add(job)
            else:
                job.receipt.unlink(missing_ok=True)
            lasts = holds and (job.task.SPARE or job in self._standing)
            self._outcomes[str(job.receipt)] = receipt.outcome if receipt and lasts else None

    def stamp(self, job: Job) -> None:
        """A named output's path has no key. Its stamp is an input that changes whenever it must be made again."""
        receipt, stamp = read_receipt(job.receipt), stamp_path(job.step, job.name)
        holds = (
            receipt
            and receipt.version == output_version(job.task.key)
            and not receipt.lacks_files
            and all(self._standing.issuperset(jobs) for jobs in job.inputs.values())
            and self._upstream_holds(receipt, job)
        )
        if not stamp.exists() or (not holds and any(path.exists() for path in output_files(job.step, job.name))):
            write_text(stamp, uuid4().hex)

    def _upstream_holds(self, receipt: Receipt, job: Job) -> bool:
        names, recorded = (str(each.receipt) for each in job.ancestors), receipt.upstream
        return all(name in recorded and self._outcomes.get(name, recorded[name]) == recorded[name] for name in names)

"""A job's receipt lists the files that it left, and what all the jobs before it had left when it ran.

Snakemake deletes a job's outputs when the job starts or fails. So the receipt is the only declared output, and
finished slides and runs survive. Whether a receipt still holds is decided by content, since copying changes dates.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from slidebag.errors import SlidebagError
from slidebag.files import read_json, write_json
from slidebag.records import digest
from slidebag.store.fingerprints import Fingerprints, fingerprint
from slidebag.store.paths import RECEIPTS, RUNNING


@dataclass(frozen=True)
class Receipt:
    files: dict[str, list]  # each one's date and fingerprint
    upstream: dict[str, str]  # the outcome of each job before it, by the path of that job's receipt
    version: str | None  # of a named output: its task, and the code that carried it out

    @property
    def outcome(self) -> str:
        return digest({name: content for name, (_, content) in self.files.items()})

    @property
    def lacks_files(self) -> bool:
        return not all(Path(name).exists() for name in self.files)

    def files_differ(self, fingerprints: Fingerprints) -> bool:
        return any(
            path.exists() and path.stat().st_mtime_ns != date and fingerprints(path, _is_hashed_whole(path)) != content
            for path, (date, content) in zip(map(Path, self.files), self.files.values(), strict=True)
        )


def write_receipt(path: Path, products: Iterable[Path], inputs: Iterable[Path], version: str | None = None) -> None:
    upstream: dict[str, str] = {}
    for source in inputs:
        if source.is_relative_to(RECEIPTS) and (receipt := read_receipt(source)):
            upstream |= receipt.upstream | {str(source): receipt.outcome}
    files = {
        str(each): [each.stat().st_mtime_ns, fingerprint(each, _is_hashed_whole(each))]
        for each in products
        if each.is_file()
    }
    write_json(path, asdict(Receipt(files, upstream, version)))


def read_receipt(path: Path) -> Receipt | None:
    try:
        return Receipt(**read_json(path))
    except FileNotFoundError, ValueError, TypeError:
        return None


def _is_hashed_whole(path: Path) -> bool:
    """Runs, weights and predictions are small beside a cohort's features, so reading every byte costs little."""
    return path.suffix == ".safetensors"


def lock_results() -> BaseFileLock:
    """Held for as long as the returned lock lives. Unlike Snakemake's own lock, it ends with a killed process."""
    lock = FileLock(RUNNING, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise SlidebagError(f"Another workflow is running in {Path.cwd()}. Wait for it to end, or stop it.") from error
    return lock

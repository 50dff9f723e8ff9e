"""How a workflow and its jobs tell `slidebag run` where they are. Files carry it, so it works across a cluster."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from slidebag.files import write_json
from slidebag.position import Level, levels
from slidebag.store.paths import PROGRESS

WATCHED = "SLIDEBAG_WATCHED"  # in Snakemake's environment
STARTED = "Started in "  # what it then prints before its folder, once that holds the schedule
SCHEDULE = PROGRESS / "schedule"
BEAT_SECONDS = 1


@dataclass(frozen=True)
class Due:
    """A job that is to run."""

    step: str
    title: str
    seconds: float  # a rough estimate, good only beside those of the same step
    runs: list[str]  # each one's fold and seed


@dataclass(frozen=True)
class Schedule:
    jobs: dict[str, Due]  # by `job_name`
    tables: list[str]  # that were asked for, in the config's order
    results: list[str]  # the other files that were


@dataclass(frozen=True)
class Status:
    levels: list[Level]
    ended: bool
    succeeded: bool = False


def job_name(step: str, name: str) -> str:
    return f"{step}-{name}"


@contextmanager
def reporting(job: str) -> Iterator[None]:
    """Rewrites the job's status every second, so that silence means that it has died."""
    if not SCHEDULE.exists():
        yield
        return
    over, succeeded = threading.Event(), False

    def tell() -> None:
        with suppress(OSError):  # the job matters more
            write_json(PROGRESS / f"{job}.json", vars(Status(list(levels), over.is_set(), succeeded)))

    def beat() -> None:
        tell()
        while not over.wait(BEAT_SECONDS):
            tell()

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
        succeeded = True
    finally:
        over.set()
        heart.join()
        tell()

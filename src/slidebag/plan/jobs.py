"""A node of the job graph."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from slidebag.plan.paths import RECEIPTS
from slidebag.plan.resources import Load
from slidebag.plan.tasks import Task


@dataclass(frozen=True, eq=False)
class Job:
    step: str
    name: str
    task: Task
    needs: list["Job"]
    load: Load

    @cached_property
    def receipt(self) -> Path:
        return RECEIPTS / self.step / f"{self.name}.json"

    @cached_property
    def ancestors(self) -> frozenset["Job"]:
        return frozenset(self.needs).union(*(job.ancestors for job in self.needs))


def with_ancestors(jobs: Iterable[Job], steps: tuple[str, ...]) -> list[Job]:
    """Those of these jobs, and of all that they wait for, that belong to `steps`."""
    found: dict[Job, None] = {}
    waiting = list(jobs)
    while waiting:
        if (job := waiting.pop()) not in found:
            found[job] = None
            waiting += job.needs
    return [job for job in found if job.step in steps]

"""A job is a node of the graph: a task, the step that carries it out, and the jobs that it waits for."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from slidebag.graph.resources import Load
from slidebag.store.paths import receipt_path
from slidebag.store.tasks import Task

Inputs = dict[str, list["Job"]]  # by the name that its rule gives them


@dataclass(frozen=True, eq=False)
class Job:
    step: str
    name: str
    task: Task
    inputs: Inputs
    load: Load
    files: dict[str, list[Path]] = field(default_factory=dict)  # further inputs, which are no receipts

    @cached_property
    def receipt(self) -> Path:
        return receipt_path(self.step, self.name)

    @property
    def parents(self) -> list[Job]:
        return [job for jobs in self.inputs.values() for job in jobs]

    @cached_property
    def ancestors(self) -> frozenset[Job]:
        return frozenset(self.parents).union(*(job.ancestors for job in self.parents))


def merged(parts: Iterable[Inputs]) -> Inputs:
    found: dict[str, dict[Job, None]] = defaultdict(dict)
    for part in parts:
        for name, jobs in part.items():
            found[name].update(dict.fromkeys(jobs))
    return {name: list(jobs) for name, jobs in found.items()}

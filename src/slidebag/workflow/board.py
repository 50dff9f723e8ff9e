"""What `slidebag run` knows of a running workflow: which jobs run, how far they are, and the time that is left."""

import time
from collections import defaultdict
from pathlib import Path

from slidebag.files import read_json
from slidebag.position import share_done
from slidebag.store.paths import PROGRESS
from slidebag.workflow.status import SCHEDULE, Due, Schedule, Status

SILENT_SECONDS = 120  # after which a job counts as dead; shared file systems are slow to show a change
LEAST_SECONDS = 10  # of watching, before any estimate


class Board:
    def __init__(self, project: Path) -> None:
        self.project, told = project, read_json(project / SCHEDULE)
        self.schedule = Schedule(**told | {"jobs": {name: Due(**due) for name, due in told["jobs"].items()}})
        self.running: dict[str, Status] = {}
        self.done: set[str] = set()
        self.failed: set[str] = set()
        self._began = self._looked = time.monotonic()
        self._heard: dict[str, tuple[int, float]] = {}  # each status's date, and when that last changed
        self._spent: dict[str, float] = defaultdict(float)  # job-seconds, by step
        self._due: dict[str, float] = defaultdict(float)  # estimated seconds, by step, as is the next
        self._made: dict[str, float] = defaultdict(float)
        for due in self.schedule.jobs.values():
            self._due[due.step] += due.seconds

    @property
    def elapsed(self) -> float:
        return self._looked - self._began

    def look(self) -> None:
        now, before, self.running = time.monotonic(), self.running, {}
        for path in (self.project / PROGRESS).glob("[!.]*.json"):
            if not (due := self.schedule.jobs.get(name := path.stem)):
                continue
            try:
                status, date = Status(**read_json(path)), path.stat().st_mtime_ns
            except OSError:  # it is being replaced, on another machine
                continue
            if name not in self._heard or self._heard[name][0] != date:
                self._heard[name] = date, now
            self._spent[due.step] += (now - self._looked) / (1 if name in before else 2)
            if status.ended or now - self._heard[name][1] > SILENT_SECONDS:
                path.unlink(missing_ok=True)
                (self.done if status.succeeded else self.failed).add(name)
                self._made[due.step] += due.seconds * status.succeeded
            else:
                self.running[name] = status
        self.failed -= self.done | self.running.keys()  # a retry
        self._looked = now

    def seconds_left(self) -> float | None:
        """Each step's estimates are scaled by how its jobs have gone so far or, until then, by how all have."""
        made = self._made.copy()
        for name, status in self.running.items():
            due = self.schedule.jobs[name]
            made[due.step] += due.seconds * share_done(status.levels)
        if self.elapsed < LEAST_SECONDS or not sum(made.values()):
            return None
        usual = sum(self._spent.values()) / sum(made.values())
        paces = {step: self._spent[step] / made[step] if made[step] else usual for step in self._due}
        work = sum(pace * max(0, self._due[step] - made[step]) for step, pace in paces.items())
        return work * self.elapsed / sum(self._spent.values())

    def doing(self, name: str) -> str:
        """Such as "Training <name>: fold 2, seed 0, epoch 3/30"."""
        due = self.schedule.jobs[name]
        parts = [
            due.runs[done] if unit == "run" and due.runs else f"{unit} {done + 1}/{total}" if total else unit
            for unit, done, total in self.running[name].levels
        ]
        return ": ".join(filter(None, [due.title, ", ".join(parts)]))

    def summary(self) -> str:
        left, failed = self.seconds_left(), f", {len(self.failed)} failed" if self.failed else ""
        jobs = f"{len(self.done)} of {len(self.schedule.jobs)} jobs done{failed} in {duration(self.elapsed)}"
        return f"{jobs}, about {duration(left)} left" if left else jobs


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"

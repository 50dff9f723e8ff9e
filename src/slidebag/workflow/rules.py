"""The plan in the shape that rules take it: functions of wildcards.

Errors end the process here, because Snakemake would wrap them in a traceback.
"""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, reduce
from pathlib import Path
from typing import Any

from slidebag.cohorts.cohort import Cohort
from slidebag.cohorts.given_splits import PARTS
from slidebag.config.schema import load_config
from slidebag.config.yaml_files import merge, read_yaml
from slidebag.errors import SlidebagError, exit_on_error, listing, raise_all
from slidebag.files import write_csv
from slidebag.graph import resources
from slidebag.graph.jobs import Job
from slidebag.graph.outputs import OutputTask, output_files, written_files
from slidebag.graph.plan import Plan
from slidebag.startup import collect_garbage_rarely
from slidebag.store.forced import mark_forced
from slidebag.store.paths import ERRORS, MODELS, PROGRESS, SPLITS
from slidebag.store.receipts import lock_results
from slidebag.workflow.schedule import write_schedule
from slidebag.workflow.status import STARTED, WATCHED
from slidebag.workflow.workers import warm_workers


class Planner:
    def __init__(
        self, files: Sequence[Path], overrides: Mapping[str, Any], submitting: bool, has_gpu: Callable[[], bool]
    ) -> None:
        """`submitting` is false inside a cluster job, which plans only to find its own task again.

        The config files are read again here, because Snakemake's reading changes what was typed.
        """
        collect_garbage_rarely()  # the plan and Snakemake's graph are many lasting objects
        self._has_gpu = cache(has_gpu)
        self._held = ExitStack()  # while jobs run
        with exit_on_error():
            config = reduce(merge, [*map(read_yaml, files), dict(overrides)])
            where = ", ".join(map(str, files)) or "config"
            self.plan = Plan(load_config(config or {"include": "config"}, where))
            self.plan.complete()  # an output whose data is missing is an error only once it is asked for
            if submitting:
                self.plan.hand_over()

    def everything(self, _: Any) -> list[str]:
        with exit_on_error():
            raise_all(self.plan.expand(self.plan.targets))
        return [str(path) for key in self.plan.targets for path in output_files(*key)]

    def input(self, name: str, step: str | None = None) -> Callable[[Any], list[str]]:
        """Snakemake sees a job's files in the store as its receipt."""

        def paths(wildcards: Any) -> list[str]:
            job = self._job(step, wildcards)
            return [*map(str, job.files.get(name, [])), *(str(each.receipt) for each in job.inputs.get(name, []))]

        return paths

    def task(self, step: str | None = None) -> Callable[[Any], dict[str, Any] | str]:
        def handed_over(wildcards: Any) -> dict[str, Any] | str:
            task = self._job(step, wildcards).task
            return task.key if isinstance(task, OutputTask) else task.model_dump(mode="json", exclude_none=True)

        return handed_over

    def threads(self, wildcards: Any) -> int:
        job = self._job(None, wildcards)
        return resources.threads(job.step, job.load)

    def resources(self, step: str | None = None) -> dict[str, Callable[..., int]]:
        """Each retry asks for more memory and time."""

        def gpu(wildcards: Any) -> int:
            job = self._job(step, wildcards)
            return int(resources.wants_gpu(job.step, job.task, job.load) and self._has_gpu())

        def mem_mb(wildcards: Any, attempt: int) -> int:
            job = self._job(step, wildcards)
            return attempt * resources.memory_mb(job.step, job.load)

        def runtime(wildcards: Any, attempt: int) -> int:
            job = self._job(step, wildcards)
            return resources.minutes(job.step, job.load, bool(gpu(wildcards)), attempt)

        return {"gpu": gpu, "mem_mb": mem_mb, "runtime": runtime}

    def on_start(self, scheduled: list[str], wanted: list[str], forced: Callable[[str, str], bool], warm: bool) -> None:
        """A dry run never gets here, so it commits no patient to a split.

        `wanted` are the files that the targets need, and `scheduled` those about to be made. `forced` says whether the
        user forces a rule's file, and `warm` whether jobs run on this machine and in this environment.
        """
        with exit_on_error():
            self._held.callback(lock_results().release)
            raise_all(_files_at_risk([Path(path) for path in scheduled]))
        if warm:
            self._held.enter_context(warm_workers())
        due = set(scheduled)
        jobs = [job for job in self.plan.graph.jobs.values() if str(job.receipt) in due]
        chosen = {job for job in jobs if forced(job.step, str(job.receipt))}
        redone = [job for job in jobs if job in chosen or (chosen and not chosen.isdisjoint(job.ancestors))]
        mark_forced(path for job in redone for path in job.task.products())
        shutil.rmtree(ERRORS, ignore_errors=True)
        cohorts = self.plan.graph.cohorts.values()
        for note in dict.fromkeys(note for cohort in cohorts for note in cohort.notes):
            print(f"Note: {note}", file=sys.stderr)
        for cohort in cohorts:
            _list_exclusions(cohort)
            if cohort.is_split:
                cohort.ledger.save()
                write_csv(SPLITS / f"{cohort.name}.csv", _split_sheet(cohort))
        shutil.rmtree(PROGRESS, ignore_errors=True)
        if os.environ.pop(WATCHED, None):
            write_schedule(self.plan, due, set(wanted), self._has_gpu())
            print(f"{STARTED}{Path.cwd()}", file=sys.stderr, flush=True)

    def release(self) -> None:
        self._held.close()

    def on_error(self) -> None:
        """Say last, and once, what the failed jobs had to say."""
        self.release()
        lines = [line for path in sorted(ERRORS.glob("*.txt")) for line in path.read_text("utf-8").splitlines()]
        for line in dict.fromkeys(lines):
            print(f"Error: {line}", file=sys.stderr)

    def _job(self, step: str | None, wildcards: Any) -> Job:
        """The rule of a named output gives its `step`. Any other has that in its wildcards."""
        with exit_on_error():
            if step:
                return self.plan.output(step, wildcards.get("name", step))
            if job := self.plan.graph.jobs.get((wildcards.step, wildcards.job)):
                return job
            raise SlidebagError(
                f"The job {wildcards.step}/{wildcards.job} is not in the plan: the config, a plug-in or a sheet has "
                "changed since this run began. Run the same command again."
            )


def _files_at_risk(scheduled: list[Path]) -> Iterator[str]:
    """Snakemake empties a model's folder before it is made again."""
    for folder in (path for path in scheduled if path.parent == MODELS):
        if others := sorted(set(folder.glob("[!.]*")) - set(written_files("model", folder.name))):
            yield f"{folder} is about to be made again, which would delete {listing(others)}. Move that elsewhere."


def _list_exclusions(cohort: Cohort) -> None:
    path = SPLITS / f"{cohort.name}.excluded.csv"
    if cohort.excluded:
        write_csv(path, [("slide_id", "reason"), *cohort.excluded.items()])
        print(f"Note: {path} lists the slides that are left out: {listing(cohort.excluded, 10)}.", file=sys.stderr)
    else:
        path.unlink(missing_ok=True)


def _split_sheet(cohort: Cohort) -> Iterator[list[str]]:
    sides = [{sample.id: part for part in PARTS for sample in getattr(fold, part)} for fold in cohort.folds]
    yield ["slide_id", "patient_id", "label", "center", "key", *(f"fold_{n}" for n in range(len(sides)))]
    for each in cohort.samples:
        yield [each.id, each.patient, each.label, each.center, each.key, *(side.get(each.id, "") for side in sides)]

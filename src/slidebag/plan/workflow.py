"""The plan in the shape that rules take it: functions of wildcards.

Errors end the process here, because Snakemake would wrap them in a traceback.
"""

import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from slidebag.errors import exit_on_error, listing, raise_all
from slidebag.files import write_csv
from slidebag.plan import resources
from slidebag.plan.cohort import Cohort
from slidebag.plan.config import load_config
from slidebag.plan.given_splits import PARTS
from slidebag.plan.jobs import Job
from slidebag.plan.outputs import Output, output_files, stamp_path, written_files
from slidebag.plan.paths import ERRORS, MODELS, SPLITS
from slidebag.plan.plan import Plan
from slidebag.plan.receipts import lock_results
from slidebag.plan.staleness import mark_forced
from slidebag.plan.tasks import FeatureTask
from slidebag.plan.yaml_files import merge, read_yaml


class Workflow:
    def __init__(self, files: Sequence[Path], overrides: Mapping[str, Any], submitting: bool) -> None:
        """`submitting` is false inside a cluster job, which plans only to find its own task again.

        The config files are read again here, because Snakemake's reading changes what was typed.
        """
        with exit_on_error():
            config = reduce(merge, [*map(read_yaml, files), dict(overrides)])
            where = ", ".join(map(str, files)) or "config"
            self.plan = Plan(load_config(config or {"include": "config"}, where))
            self.plan.expand()  # an output whose data is missing is an error only once it is asked for
            if submitting:
                self.plan.hand_over()

    def everything(self, _: Any) -> list[str]:
        with exit_on_error():
            raise_all(self.plan.expand(self.plan.targets))
        return [str(path) for key in self.plan.targets for path in output_files(*key)]

    def needs(self, step: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: [str(job.receipt) for job in self._job(step, wildcards).needs]

    def task(self, step: str) -> Callable[[Any], dict[str, Any]]:
        return lambda wildcards: self._job(step, wildcards).task.model_dump(mode="json", exclude_none=True)

    def sources(self, kind: str) -> Callable[[Any], list[str]]:
        def inputs(wildcards: Any) -> list[str]:
            output, stamp = self._output(kind, wildcards), stamp_path(kind, wildcards.get("name", kind))
            return [str(path) for path in (stamp, *output.files, *(job.receipt for job in output.jobs))]

        return inputs

    def order(self, kind: str) -> Callable[[Any], str]:
        return lambda wildcards: self._output(kind, wildcards).key

    def can_use_gpu(self, wildcards: Any) -> bool:
        """int8 features are computed on the CPU."""
        tasks = [job.task for step in resources.ENCODING if (job := self.plan.graph.jobs.get((step, wildcards.job)))]
        return not any(isinstance(task, FeatureTask) and task.features.precision == "int8" for task in tasks)

    def threads(self, step: str) -> Callable[[Any], int]:
        return lambda wildcards: resources.threads(step, self._job(step, wildcards).load)

    def memory(self, step: str) -> Callable[..., int]:
        return lambda wildcards, attempt: attempt * resources.memory_mb(step, self._job(step, wildcards).load)

    def runtime(self, step: str, gpus: Callable[[Any], int] = lambda _: 0) -> Callable[..., int]:
        def minutes(wildcards: Any, attempt: int) -> int:
            return attempt * resources.minutes(step, self._job(step, wildcards).load, gpu=bool(gpus(wildcards)))

        return minutes

    def order_memory(self, kind: str) -> Callable[..., int]:
        return lambda wildcards, attempt: attempt * (2000 + self._slides_scored(kind, wildcards) // 500)

    def order_runtime(self, kind: str) -> Callable[..., int]:
        return lambda wildcards, attempt: attempt * (15 + self._slides_scored(kind, wildcards) // 20_000)

    def on_start(self, scheduled: list[str], forced: Callable[[str, str], bool]) -> None:
        """A dry run never gets here, so it commits no patient to a split.

        `scheduled` are the files about to be made, and `forced` says whether the user forces a rule's file.
        """
        with exit_on_error():
            self._lock = lock_results()
            raise_all(_files_at_risk([Path(path) for path in scheduled]))
        due = set(scheduled)
        jobs = [job for job in self.plan.graph.jobs.values() if str(job.receipt) in due]
        chosen = {job for job in jobs if forced(job.step, str(job.receipt))}
        mark_forced(job for job in jobs if job in chosen or not chosen.isdisjoint(job.ancestors))
        shutil.rmtree(ERRORS, ignore_errors=True)
        cohorts = self.plan.graph.cohorts.values()
        for note in dict.fromkeys(note for cohort in cohorts for note in cohort.notes):
            print(f"Note: {note}", file=sys.stderr)
        for cohort in cohorts:
            _list_exclusions(cohort)
            if cohort.is_split:
                cohort.ledger.save()
                write_csv(SPLITS / f"{cohort.name}.csv", _split_sheet(cohort))

    def on_error(self) -> None:
        """Say last, and once, what the failed jobs had to say."""
        lines = [line for path in sorted(ERRORS.glob("*.txt")) for line in path.read_text("utf-8").splitlines()]
        for line in dict.fromkeys(lines):
            print(f"Error: {line}", file=sys.stderr)

    def _slides_scored(self, kind: str, wildcards: Any) -> int:
        return sum(
            job.load.slides * job.load.runs for job in self._output(kind, wildcards).jobs if job.step == "predict"
        )

    def _output(self, kind: str, wildcards: Any) -> Output:
        with exit_on_error():
            return self.plan.output(kind, wildcards.get("name", kind))

    def _job(self, step: str, wildcards: Any) -> Job:
        return self.plan.graph.jobs[step, wildcards.job]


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

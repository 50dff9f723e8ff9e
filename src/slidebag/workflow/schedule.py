"""The jobs that are about to run, in the words that a user knows them by."""

from collections.abc import Collection
from dataclasses import asdict

from slidebag.files import write_json
from slidebag.graph import resources
from slidebag.graph.jobs import Job
from slidebag.graph.outputs import output_files
from slidebag.graph.plan import Plan
from slidebag.store.tasks import TrainTask
from slidebag.workflow.status import SCHEDULE, Due, Schedule, job_name

VERBS = {
    "synthesize": "Drawing",
    "tile": "Tiling",
    "weights": "Fetching",
    "learn_stain": "Learning the stains of",
    "encode": "Encoding",
    "corrupt": "Corrupting and encoding",
    "import_features": "Importing",
    "average": "Summarising the features of",
    "train": "Training",
    "finetune": "Fine-tuning",
    "train_tiles": "Fine-tuning",
    "dictionary": "Clustering for",
    "predict": "Scoring",
    "table": "Writing the table",
    "figure": "Plotting",
    "model": "Exporting",
    "report": "Writing the",
}


def write_schedule(plan: Plan, due: Collection[str], wanted: Collection[str], gpu: bool) -> None:
    """`wanted` are the files that the targets need, and `due` those that are about to be made."""
    cohorts = [cohort for cohort in plan.graph.cohorts.values() if cohort.is_split and len(cohort.folds) > 1]
    folds = {split: f"fold {number}, " for each in cohorts for number, split in enumerate(plan.graph.splits(each))}

    def described(job: Job, label: str) -> Due:
        runs = job.task.runs if isinstance(job.task, TrainTask) else ()
        return Due(
            job.step,
            f"{VERBS[job.step]} {label}",
            1 + resources.seconds(job.step, job.load, gpu and resources.wants_gpu(job.step, job.task, job.load)),
            [f"{folds.get(run.split, '')}seed {run.seed}" for run in runs],
        )

    stored = [job for job in plan.graph.jobs.values() if str(job.receipt) in due]
    named = {job: str(output_files(job.step, job.name)[0]) for job in plan.outputs.values()}
    jobs = {job_name(job.step, job.name): described(job, job.name.rpartition("-")[0]) for job in stored}
    jobs |= {job_name(job.step, job.name): described(job, job.name) for job, path in named.items() if path in due}
    tables = [job.name for job, path in named.items() if path in wanted and job.step == "table"]
    others = [path for job, path in named.items() if path in wanted and job.step != "table"]
    write_json(SCHEDULE, asdict(Schedule(jobs, tables, others)))

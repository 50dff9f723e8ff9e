from slidebag.cohorts.roster import SynthesizeTask, roster
from slidebag.datasets.synthetic import synthesize_slide


def synthesize(task: SynthesizeTask) -> None:
    for sample in roster(task.cohort):
        synthesize_slide(task.cohort.task, sample)

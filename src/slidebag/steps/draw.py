from slidebag.datasets.synthetic import draw_slide
from slidebag.plan.roster import roster
from slidebag.plan.tasks import DrawTask
from slidebag.steps.runner import Allocation


def run(task: DrawTask, allocation: Allocation) -> None:
    for sample in roster(task.cohort):
        draw_slide(task.cohort.task, sample)

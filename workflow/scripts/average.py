from slidebag.steps.average import average_slides
from slidebag.store.tasks import ProfileTask
from slidebag.workflow.running import running

with running(snakemake, ProfileTask) as task:
    average_slides(task)

from slidebag.steps.learn_stain import learn_stain
from slidebag.store.tasks import StainTask
from slidebag.workflow.running import allocation, running

with running(snakemake, StainTask) as task:
    learn_stain(task, allocation(snakemake))

from slidebag.steps.finetune import finetune
from slidebag.store.tasks import TrainTask
from slidebag.workflow.running import allocation, running

with running(snakemake, TrainTask) as task:
    finetune(task, allocation(snakemake))

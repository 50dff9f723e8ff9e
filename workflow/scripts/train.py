from slidebag.steps.train import train
from slidebag.store.tasks import TrainTask
from slidebag.workflow.running import allocation, running

with running(snakemake, TrainTask) as task:
    train(task, allocation(snakemake))

from slidebag.steps.train_tiles import train_tiles
from slidebag.store.tasks import TrainTask
from slidebag.workflow.running import allocation, running

with running(snakemake, TrainTask) as task:
    train_tiles(task, allocation(snakemake))

from slidebag.steps.tile import tile
from slidebag.store.tasks import TileTask
from slidebag.workflow.running import allocation, running

with running(snakemake, TileTask) as task:
    tile(task, allocation(snakemake))

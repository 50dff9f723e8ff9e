from slidebag.steps.encode import encode
from slidebag.store.tasks import FeatureTask
from slidebag.workflow.running import allocation, running

with running(snakemake, FeatureTask) as task:
    encode(task, allocation(snakemake))

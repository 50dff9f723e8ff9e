from slidebag.steps.weights import store_weights
from slidebag.store.tasks import WeightsTask
from slidebag.workflow.running import running

with running(snakemake, WeightsTask) as task:
    store_weights(task)

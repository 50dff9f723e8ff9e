from slidebag.steps.predict import predict
from slidebag.store.tasks import PredictTask
from slidebag.workflow.running import allocation, running

with running(snakemake, PredictTask) as task:
    predict(task, allocation(snakemake))

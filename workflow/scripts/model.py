from slidebag.graph.outputs import ModelTask
from slidebag.steps.model import make_model
from slidebag.workflow.running import running

with running(snakemake, ModelTask) as task:
    make_model(task)

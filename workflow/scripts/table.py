from slidebag.graph.outputs import TableTask
from slidebag.steps.table import make_table
from slidebag.workflow.running import running

with running(snakemake, TableTask) as task:
    make_table(task)

from slidebag.graph.outputs import FigureTask
from slidebag.steps.figure import make_figure
from slidebag.workflow.running import running

with running(snakemake, FigureTask) as task:
    make_figure(task)

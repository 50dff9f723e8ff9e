from slidebag.graph.outputs import ReportTask
from slidebag.steps.report import make_report
from slidebag.workflow.running import running

with running(snakemake, ReportTask) as task:
    make_report(task)

from slidebag.evaluation.summary import summarize_table
from slidebag.graph.outputs import TableTask
from slidebag.report.tables import write_table


def make_table(task: TableTask) -> None:
    write_table(task, summarize_table(task))

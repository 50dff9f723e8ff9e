from pathlib import Path

from slidebag.evaluation.summary import summarize_table
from slidebag.plan.tasks import TableOrder
from slidebag.report.tables import write_table


def run(order: TableOrder, outputs: list[Path]) -> None:
    write_table(order, summarize_table(order))

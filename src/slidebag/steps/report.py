from pathlib import Path

from slidebag.files import write_text
from slidebag.plan.tasks import ReportOrder
from slidebag.report.page import render_report


def run(order: ReportOrder, outputs: list[Path]) -> None:
    write_text(outputs[0], render_report(order))

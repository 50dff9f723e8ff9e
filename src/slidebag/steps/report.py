from slidebag.files import write_text
from slidebag.graph.outputs import ReportTask
from slidebag.report.page import render_report
from slidebag.store.paths import REPORT


def make_report(task: ReportTask) -> None:
    write_text(REPORT, render_report(task))

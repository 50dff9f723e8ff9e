from slidebag.graph.outputs import FigureTask
from slidebag.report import charts, overlays, samples
from slidebag.report.style import save_figure

KINDS = {
    "roc": charts.curves,
    "bars": charts.bars,
    "severity": charts.severity,
    "corruptions": samples.corrupted_tiles,
    "tsne": charts.tsne,
    "selection": overlays.smallest_lesion,
    "attention": overlays.attention_shift,
}


def make_figure(task: FigureTask) -> None:
    save_figure(KINDS[task.kind](task.table), task.table.notes, task.products())

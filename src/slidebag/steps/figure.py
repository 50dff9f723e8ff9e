from functools import partial

from slidebag.graph.outputs import FigureTask
from slidebag.report import charts, overlays, samples
from slidebag.report.style import save_figure

# Any other kind is one of a target's `plots`.
KINDS = {
    "bars": charts.bars,
    "severity": charts.severity,
    "corruptions": samples.corrupted_tiles,
    "tsne": charts.tsne,
    "selection": overlays.smallest_lesion,
    "attention": overlays.attention_shift,
}


def make_figure(task: FigureTask) -> None:
    save_figure(KINDS.get(task.kind, partial(charts.curves, task.kind))(task.table), task.table.notes, task.products())

from pathlib import Path

from slidebag.plan.tasks import FigureOrder
from slidebag.report import charts, overlays, samples
from slidebag.report.style import save_figure

KINDS = {
    "roc": charts.roc_curves,
    "bars": charts.bars,
    "severity": charts.severity,
    "corruptions": samples.corrupted_tiles,
    "tsne": charts.tsne,
    "selection": overlays.smallest_lesion,
    "attention": overlays.attention_shift,
}


def run(order: FigureOrder, outputs: list[Path]) -> None:
    save_figure(KINDS[order.kind](order.table), order.table.notes, outputs)

from pathlib import Path

from slidebag.plan.tasks import FigureOrder
from slidebag.report import charts, overlays
from slidebag.report.style import save_figure

KINDS = {
    "roc": charts.roc_curves,
    "bars": charts.bars,
    "tsne": charts.tsne,
    "selection": overlays.smallest_lesion,
    "attention": overlays.attention_shift,
}


def run(order: FigureOrder, outputs: list[Path]) -> None:
    save_figure(KINDS[order.kind](order.table), order.table.notes, outputs)

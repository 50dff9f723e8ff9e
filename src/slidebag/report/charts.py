"""Figures of numbers: a target's curves, bars, and IBMIL's bag embeddings."""

import textwrap
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slidebag.evaluation.audit import clustered_slides
from slidebag.evaluation.intervals import Resampled, resample, summarize
from slidebag.evaluation.results import CellResult
from slidebag.graph.outputs import Cell, TableTask
from slidebag.report.style import DASHES, MARKERS, colour, panels
from slidebag.targets.base import TARGETS

ESTIMATE_KEY = "(line: 95% interval; ticks: runs)"


def curves(kind: str, table: TableTask) -> Figure:
    """One of a target's own plots. With classes, each block of the table is a panel; otherwise each row is."""
    blocks = _blocks([cell for cell in table.cells if kind in TARGETS[cell.target.name].plots])
    if not TARGETS[blocks[0][1][0].target.name].has_classes:
        named = ((title, cell, table.describe(cell, without=cell.block)) for title, cells in blocks for cell in cells)
        blocks = [(", ".join(filter(None, (name, title))), [cell]) for title, cell, name in named]
    crowded = max(len(cells) for _, cells in blocks) > 3  # the legend then stands beside the curves
    figure, axes = panels(len(blocks), 6.5 if crowded else 3.6, 3.6, columns=2 if crowded else 4)
    for ax, (title, cells) in zip(axes, blocks, strict=True):
        for number, cell in enumerate(cells):
            style = {"color": colour(number), "linestyle": DASHES[number % len(DASHES)]}
            draw(kind, ax, CellResult.load(cell), label=table.describe(cell, without=cell.block), **style)
        ax.set(title=title)
        if crowded:
            ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def draw(kind: str, ax: Axes, result: CellResult, label: str, **style: Any) -> None:
    if result.runs:
        runs = list(map(result.outcome, result.runs))
        result.target.plot(kind, ax, runs, result.pooled, result.cell.crossed, label=label, **style)
    else:
        ax.plot([], [], label=f"{label}: N/A", **style)
        ax.legend()


def bars(table: TableTask) -> Figure:
    """The first metric's mean with its 95% interval, and a tick for each run."""
    blocks = _blocks(table.cells)
    figure, axes = panels(len(blocks), 5.5, 1 + 0.4 * max(len(cells) for _, cells in blocks), columns=2)
    for ax, (title, cells) in zip(axes, blocks, strict=True):
        for number, cell in enumerate(cells):
            mean = _estimate(ax, number, cell, "black")
            ax.barh(number, mean, 0.65, color=colour(5))
            ax.text(0.02, number, "N/A" if np.isnan(mean) else f"{mean:.3f}", va="center")
        ax.set_yticks(range(len(cells)), [table.describe(cell, without=cell.block) for cell in cells])
        ax.set(title=title, xlim=(1.05 * min(0, ax.dataLim.x0), 1.01), ylim=(len(cells) - 0.5, -0.5))
        ax.set_xlabel(f"Test {_headings(cells)} {ESTIMATE_KEY}")
    return figure


def intervals(table: TableTask, most: int) -> Figure:
    """The first metric of its first rows that share a kind of target: the mean, its 95% interval, and each run."""
    cells = [cell for cell in table.cells if cell.target.name == table.cells[0].target.name][:most]
    same = [name for name in table.varied if len({str(cell.varied.get(name)) for cell in cells}) == 1]
    figure, (ax,) = panels(1, 5.2, 0.5 + 0.26 * len(cells))
    names = []
    for number, cell in enumerate(cells):
        ink = colour(int(cell.reference is not None))
        ax.plot(_estimate(ax, number, cell, ink), number, "o", markersize=5, color=ink)
        settings = (str(value) for name, value in cell.varied.items() if name not in same)
        names.append(", ".join([cell.label, *settings, *[cell.test_set] * (cell.test_set != "test")]))
    ax.set_yticks(range(len(cells)), [textwrap.shorten(name, 48, placeholder="…") for name in names])
    ax.set(ylim=(len(cells) - 0.5, -0.5), xlabel=f"Test {_headings(cells)} {ESTIMATE_KEY}")
    ax.grid(axis="x", color="#e2e5ea")
    return figure


def severity(table: TableTask) -> Figure:
    """The first metric against severity, a line for each row and corruption. The clean test set is severity 0."""
    lines: dict[tuple[str, tuple[str, ...]], dict[int, Cell]] = defaultdict(dict)
    clean = {table.describe(cell): cell for cell in table.cells if cell.test_set == "test"}
    for cell in table.cells:
        if cell.corruption:
            lines[table.describe(cell), cell.corruption.names][cell.corruption.severity] = cell
    if not lines:
        return nothing_to_show(f"Table {table.name} has no corrupted test set.")
    figure, (ax,) = panels(1, 5, 3.4)
    for number, ((name, corruptions), cells) in enumerate(lines.items()):
        cells = dict(sorted((cells | ({0: clean[name]} if name in clean else {})).items()))
        mean, low, high = np.array([_first_metric(resample(CellResult.load(cell))) for cell in cells.values()]).T
        ax.fill_between(list(cells), low, high, color=colour(number), alpha=0.15, linewidth=0)
        label = f"{name}: {' + '.join(corruptions)}"
        ax.plot(list(cells), mean, color=colour(number), marker=MARKERS[number % len(MARKERS)], label=label)
    ax.set(xlabel="Severity (0: clean)", ylabel=f"Test {_headings(table.cells)} (band: 95% interval)", xticks=range(6))
    ax.legend(loc="lower left")
    return figure


def tsne(table: TableTask) -> Figure:
    """The first run's training bags, coloured by cluster, label and centre, with the dictionary's entries as stars."""
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    cell = table.cells[0]
    result = CellResult.load(cell)
    if not result.runs:
        return nothing_to_show("Every run diverged.")
    slides, arrays = clustered_slides(cell, result.runs[0])
    bags, entries = arrays["embeddings"], arrays["entries"]
    points = normalize(np.concatenate([bags.reshape(-1, entries.shape[1]), entries]))  # as K-means saw them
    points = TSNE(perplexity=min(30, (len(points) - 1) / 3), init="random", random_state=0).fit_transform(points)
    points, stars = points[: -len(entries)], points[-len(entries) :]
    groupings = {
        "Cluster": arrays["members"].ravel() + 1,
        "Label": np.repeat([slide.stratum for slide in slides], bags.shape[1]),
        "Centre": np.repeat([slide.center for slide in slides], bags.shape[1]),
    }
    groupings = {title: groups for title, groups in groupings.items() if title != "Centre" or len(set(groups)) > 1}
    figure, axes = panels(len(groupings), 3.2, 3.6)
    for ax, (title, groups) in zip(axes, groupings.items(), strict=True):
        for number, group in enumerate(names := np.unique(groups)):
            x, y = points[groups == group].T
            ax.scatter(x, y, s=14, c=colour(number), marker=MARKERS[number % len(MARKERS)], label=str(group))
        ax.scatter(
            stars[:, 0], stars[:, 1], s=110, c="none", marker="*", edgecolors="black", linewidths=0.8, label="prototype"
        )
        ax.set(title=f"t-SNE of training bags, by {title.lower()}", xticks=[], yticks=[])
        if len(names) <= 16:
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, handletextpad=0, columnspacing=0.6)
    return figure


def nothing_to_show(reason: str) -> Figure:
    figure, (ax,) = panels(1, 5, 1)
    ax.text(0.5, 0.5, f"N/A. {reason}", ha="center")
    ax.set_axis_off()
    return figure


def _estimate(ax: Axes, row: int, cell: Cell, ink: str) -> float:
    """Draws the first metric's interval and each run on this row, and returns its mean."""
    values = resample(CellResult.load(cell))
    mean, low, high = _first_metric(values)
    ax.plot([low, high], [row] * 2, linewidth=1.2, color=ink)
    ax.plot(values.observed[:, 0], [row] * len(values.runs), "|", markersize=6, color=ink)
    return mean


def _first_metric(values: Resampled) -> list[float]:
    """Its mean, and the limits of its interval."""
    found = summarize(values)
    return [found[values.metrics[0] + end] for end in ("", "_low", "_high")]


def _headings(cells: list[Cell]) -> str:
    return " or ".join(dict.fromkeys(TARGETS.chosen(cell.target).heading for cell in cells))


def _blocks(cells: list[Cell]) -> list[tuple[str, list[Cell]]]:
    """With their titles. Each has one kind of target."""
    blocks, names_test_sets = defaultdict(list), any(cell.test_set != "test" for cell in cells)
    for cell in cells:
        parts = [str(value) for value in cell.block.values()]
        if names_test_sets:
            parts.append(cell.test_set)
        blocks[", ".join(parts), cell.target.name].append(cell)
    return [(title, cells) for (title, _), cells in blocks.items()]

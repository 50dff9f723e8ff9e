"""Figures of numbers: ROC curves, bars, and IBMIL's bag embeddings."""

from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure

from slidebag.evaluation.audit import clustered_slides
from slidebag.evaluation.intervals import resample, summarize
from slidebag.evaluation.results import CellResult
from slidebag.graph.outputs import Cell, TableTask
from slidebag.report.style import DASHES, MARKERS, colour, panels


def curves(table: TableTask) -> Figure:
    """A panel for each block of the table, with the target's curve for each of its rows."""
    blocks = _blocks(table)
    crowded = max(map(len, blocks.values())) > 3  # the legend then stands beside the curves
    figure, axes = panels(len(blocks), 6.5 if crowded else 3.6, 3.6, columns=2 if crowded else 4)
    for ax, (title, cells) in zip(axes, blocks.items(), strict=True):
        for number, cell in enumerate(cells):
            result, name = CellResult.load(cell), table.describe(cell, without=cell.block)
            runs = list(map(result.outcome, result.runs))
            result.target.plot_curve(ax, runs, name, color=colour(number), linestyle=DASHES[number % len(DASHES)])
        ax.set(title=title)
        place: dict = {"loc": "center left", "bbox_to_anchor": (1, 0.5)} if crowded else {"loc": "lower right"}
        ax.legend(title=result.target.headings[result.target.metrics[0]], title_fontsize=7.5, **place)
    return figure


def bars(table: TableTask) -> Figure:
    """Mean AUC with its 95% interval, and a dot for each run."""
    blocks = _blocks(table)
    figure, axes = panels(len(blocks), 5.5, 1 + 0.4 * max(map(len, blocks.values())), columns=2)
    for ax, (title, cells) in zip(axes, blocks.items(), strict=True):
        for number, cell in enumerate(cells):
            values = resample(CellResult.load(cell))
            auc, low, high = (summarize(values)[name] for name in ("auc", "auc_low", "auc_high"))
            ax.barh(number, auc, 0.65, color=colour(5))
            ax.plot([low, high], [number] * 2, color="black", linewidth=1)
            ax.plot(values.observed[:, 0], [number - 0.17] * len(values.runs), ".", color="black", markersize=3)
            ax.text(0.02, number, "N/A" if np.isnan(auc) else f"{auc:.3f}", va="center")
        ax.set_yticks(range(len(cells)), [table.describe(cell, without=cell.block) for cell in cells])
        ax.set(
            title=title,
            xlim=(0, 1.01),
            ylim=(len(cells) - 0.5, -0.5),
            xlabel="Test AUC (line: 95% interval; dots: runs)",
        )
    return figure


def severity(table: TableTask) -> Figure:
    """AUC against severity, a line for each row and corruption. The clean test set is severity 0."""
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
        values = [summarize(resample(CellResult.load(cell))) for cell in cells.values()]
        auc, low, high = ([value[column] for value in values] for column in ("auc", "auc_low", "auc_high"))
        ax.fill_between(list(cells), low, high, color=colour(number), alpha=0.15, linewidth=0)
        label = f"{name}: {' + '.join(corruptions)}"
        ax.plot(list(cells), auc, color=colour(number), marker=MARKERS[number % len(MARKERS)], label=label)
    ax.set(xlabel="Severity (0: clean)", ylabel="Test AUC (band: 95% interval)", xticks=range(6))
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
        "Label": np.repeat([result.target.classes[slide.label] for slide in slides], bags.shape[1]),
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


def _blocks(table: TableTask) -> dict[str, list[Cell]]:
    blocks = defaultdict(list)
    for cell in table.cells:
        parts = [str(value) for value in cell.block.values()]
        if cell.test_set != "test":
            parts.append(cell.test_set)
        blocks[", ".join(parts)].append(cell)
    return blocks

"""How one experiment trained, what it confuses, and where it is most wrong."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from slidebag.evaluation.metrics import importance
from slidebag.evaluation.results import CellResult
from slidebag.files import load_about
from slidebag.plan.locations import location
from slidebag.report.heatmaps import heatmap
from slidebag.report.style import colour, panels
from slidebag.slides.overview import read_overview
from slidebag.slides.slide import open_slide

WORST = 3
PICTURE_SIDE = 400


@dataclass(frozen=True)
class Mistake:
    slide: str
    label: str
    probability: float  # of that label, averaged over runs
    wrong: int
    runs: int
    pictures: list[Image.Image]  # the slide and its heatmap, unless only features are known


def training_and_confusion(result: CellResult) -> Figure:
    figure, (curves, matrix) = panels(2, 4.2, 3)
    for number, run in enumerate(result.runs):
        history = load_about(run.scored.run)
        epochs, best = range(1, len(history["val_loss"]) + 1), history["best_epoch"]
        labels = ("training", "validation", "checkpoint") if number == 0 else (None,) * 3
        curves.plot(epochs, history["train_loss"], "--", color=colour(0), linewidth=1, label=labels[0])
        curves.plot(epochs, history["val_loss"], color=colour(1), linewidth=1, label=labels[1])
        curves.plot(best + 1, history["val_loss"][best], "o", color="black", markersize=3.5, label=labels[2])
    curves.set(xlabel="Epoch", ylabel="Loss", title="Training, a line for each run")
    curves.xaxis.set_major_locator(MaxNLocator(integer=True))
    curves.legend()
    classes = result.cell.classes
    counts = np.zeros((len(classes),) * 2)
    for run in result.runs:
        np.add.at(counts, (result.labels[run.slides], run.decided), 1 / len({each.scored.seed for each in result.runs}))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= 10 else ():
        ink = "white" if shares[row, column] > 0.6 else "black"
        matrix.text(column, row, f"{count:.1f}", ha="center", va="center", color=ink)
    matrix.set_xticks(range(len(classes)), classes, rotation=30, ha="right")
    matrix.set_yticks(range(len(classes)), classes)
    matrix.set(xlabel="Predicted", ylabel="Label", title="Test slides, mean over seeds")
    return figure


def worst_mistakes(result: CellResult) -> list[Mistake]:
    """Of the slides that some run got wrong, those with the least probability on their label."""
    right, wrong = defaultdict(list), defaultdict[int, int](int)
    for run in result.runs:
        for number, probabilities, decided in zip(run.slides.tolist(), run.probabilities, run.decided, strict=True):
            right[number].append(probabilities[result.labels[number]])
            wrong[number] += int(decided != result.labels[number])
    worst = sorted((number for number in right if wrong[number]), key=lambda number: np.mean(right[number]))[:WORST]
    tiles: dict[int, list] = defaultdict(list)
    for run in result.runs if result.cell.tiling and worst else []:
        for number, each in result.tiles(run).items():
            tiles[number] += [each] * (number in worst)
    return [
        Mistake(
            result.truth[number].id,
            result.cell.classes[result.labels[number]],
            float(np.mean(right[number])),
            wrong[number],
            len(right[number]),
            _pictures(result.truth[number].key, tiles[number]),
        )
        for number in worst
    ]


def _pictures(key: str, runs: list[dict[str, np.ndarray]]) -> list[Image.Image]:
    if not runs:
        return []
    with open_slide(location(key).path) as slide:
        plain = Image.fromarray(read_overview(slide, max(slide.dimensions) / PICTURE_SIDE).pixels)
        return [plain, heatmap(slide, runs[0]["coords"], int(runs[0]["footprint"]), importance(runs), PICTURE_SIDE)]

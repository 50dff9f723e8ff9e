"""How one experiment trained, what it confuses, and where it is most wrong."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from slidebag.evaluation.results import CellResult
from slidebag.evaluation.tile_scores import importance
from slidebag.files import load_about
from slidebag.report.heatmaps import heatmap
from slidebag.report.style import colour, panels
from slidebag.slides.overview import read_overview
from slidebag.slides.slide import open_slide
from slidebag.store.locations import location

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
    figure, (curves, errors) = panels(2, 4.2, 3)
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
    seeds = len({run.scored.seed for run in result.runs})
    result.target.plot_errors(errors, list(map(result.outcome, result.runs)), seeds)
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
    for run in result.runs if result.cell.placed and worst else []:
        for number, each in result.tiles(run).items():
            if number in worst and each:
                tiles[number].append(each)
    return [
        Mistake(
            result.truth[number].id,
            result.target.classes[result.labels[number]],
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
    with open_slide(location(key).pixels) as slide:
        plain = Image.fromarray(read_overview(slide, max(slide.dimensions) / PICTURE_SIDE).pixels)
        return [plain, heatmap(slide, runs[0]["coords"], int(runs[0]["footprint"]), importance(runs), PICTURE_SIDE)]

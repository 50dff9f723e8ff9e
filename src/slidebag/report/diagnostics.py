"""How one experiment trained, what it confuses, and where it is most wrong."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slidebag.evaluation.results import CellResult
from slidebag.evaluation.tile_scores import mean_evidence
from slidebag.files import load_about
from slidebag.graph.outputs import Truth
from slidebag.report.charts import draw
from slidebag.report.evidence import evidence_map, known_mpp
from slidebag.report.style import colour, panels
from slidebag.slides.overview import read_overview
from slidebag.slides.slide import open_slide
from slidebag.store.locations import location
from slidebag.targets.base import Target

WORST = 3
PICTURE_SIDE = 400


@dataclass(frozen=True)
class Mistake:
    bag: str
    words: str
    picture: Figure | None  # its first slide's evidence, unless only features are known


def training_and_errors(result: CellResult) -> Figure:
    """The losses, any confusion matrix, and each of the target's plots."""
    target = result.target
    figure, (curves, *others) = panels(1 + target.has_classes + len(target.plots), 3.7, 3.2, columns=3)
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
    if target.has_classes:
        seeds = len({run.scored.seed for run in result.runs})
        target.plot_errors(others.pop(0), list(map(result.outcome, result.runs)), seeds)
    for ax, (kind, title) in zip(others, target.plots.items(), strict=True):
        draw(kind, ax, result, "all runs", color=colour(0))
        ax.set_title(title)
    return figure


def worst_mistakes(result: CellResult) -> list[Mistake]:
    answers = defaultdict(list)
    for run in result.runs:
        for bag, *answer in zip(run.bags.tolist(), run.predictions, run.decided, strict=True):
            answers[bag].append(answer)
    judged = (
        (bag, result.target.mistake(result.labels[bag], *map(np.array, zip(*each, strict=True))))
        for bag, each in answers.items()
    )
    worst = sorted(((bag, *found) for bag, found in judged if found), key=lambda each: -each[1])[:WORST]
    tiles: dict[int, list] = {result.starts[bag]: [] for bag, *_ in worst}  # of each one's first slide
    for run in result.runs if result.cell.placed and worst else []:
        for slide, each in result.tiles(run).items():
            if slide in tiles and each:
                tiles[slide].append(each)
    mistakes = []
    for (bag, _, words), (slide, runs) in zip(worst, tiles.items(), strict=True):
        call = Counter(np.asarray(decided).item() for _, decided in answers[bag]).most_common(1)[0][0]
        picture = _evidence(result.slides[slide], runs, result.target, call) if runs else None
        mistakes.append(Mistake(result.truth[bag].id, words, picture))
    return mistakes


def _evidence(truth: Truth, runs: list[dict[str, np.ndarray]], target: Target, call: Any) -> Figure:
    with open_slide(location(truth.key).pixels, location(truth.key).mpp) as slide:
        overview, mpp = read_overview(slide, max(slide.dimensions) / PICTURE_SIDE), known_mpp(slide)
    tiles, shown = (runs[0]["coords"], int(runs[0]["footprint"])), target.shown(call)
    return evidence_map(overview, *tiles, mean_evidence(runs)[shown], mpp, "", target.evidence_for(shown), inches=2.4)

"""Figures that draw on a slide: the tiles that the gate chose, and where IBMIL moves attention."""

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from scipy.special import softmax

from slidebag.evaluation.localization import Outlines
from slidebag.evaluation.results import CellResult
from slidebag.graph.outputs import TableTask, Truth
from slidebag.report.charts import nothing_to_show
from slidebag.report.style import colour, panels
from slidebag.slides.overview import read_overview
from slidebag.slides.slide import open_slide
from slidebag.store.locations import location

PICTURE_SIDE = 1000
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
Tiles = dict[str, np.ndarray]


def smallest_lesion(table: TableTask) -> Figure:
    """The test slide with the least outlined area, its outline, and the first run's top K tiles."""
    result, outlines = CellResult.load(table.cells[0]), Outlines()
    areas = _lesion_areas(result, outlines)
    if not areas:
        return nothing_to_show("No test slide has an outline." if result.runs else "Every run diverged.")
    number = min(areas, key=areas.__getitem__)
    slide, tiles = result.slides[number], result.tiles(result.runs[0])[number]
    lesion, chosen = outlines.lesion_tiles(slide, tiles), tiles["selected"]
    figure, axes = panels(2, 4, 4)
    _show_slide(axes, slide, tiles, outlines)
    _mark(axes[1], tiles, chosen, f"top {chosen.sum()} tiles")
    axes[0].set_title(slide.id)
    axes[1].set_title(f"Lesion tiles chosen: {(lesion & chosen).sum()} of {lesion.sum()}")
    _legend(axes[1])
    return figure


def attention_shift(table: TableTask) -> Figure:
    """IBMIL's attention minus its baseline's, binarised at zero, for the first seed.

    The slide is chosen without looking at either: it has the median lesion size or, without outlines, is the first
    of the last class or the highest value.
    """
    result, baseline, outlines = CellResult.load(table.cells[0]), CellResult.load(table.cells[1]), Outlines()
    if not result.runs:
        return nothing_to_show("Every run diverged.")
    run, areas = result.runs[0], _lesion_areas(result, outlines)
    same = next(
        each for each in baseline.runs if (each.scored.fold, each.scored.seed) == (run.scored.fold, run.scored.seed)
    )
    by_size = sorted(areas, key=areas.__getitem__)
    scored = result.tiles(run)
    number = by_size[len(by_size) // 2] if areas else max(scored, key=lambda number: result.slides[number].label)
    tiles, before = scored[number], baseline.tiles(same)[number]
    if not tiles:
        return nothing_to_show("Its feature files have no coordinates.")
    figure, axes = panels(2, 4, 4)
    _show_slide(axes, result.slides[number], tiles, outlines)
    _mark(axes[1], tiles, _weights(tiles) > _weights(before), "more attention with IBMIL")
    axes[0].set_title(result.slides[number].id)
    axes[1].set_title("IBMIL's attention minus the baseline's")
    _legend(axes[1])
    return figure


def _weights(tiles: Tiles) -> np.ndarray:
    """None goes to the tiles that a cascade passed over."""
    return softmax(np.nan_to_num(tiles["attention"], nan=-np.inf))


def _lesion_areas(result: CellResult, outlines: Outlines) -> dict[int, float]:
    """In tiles, so that slides of different resolutions compare."""
    areas = {
        number: outlines.shape(result.slides[number], tiles).area / float(tiles["footprint"]) ** 2
        for run in result.runs[:1]
        for number, tiles in result.tiles(run).items()
        if tiles and result.slides[number].annotation
    }
    return {number: area for number, area in areas.items() if area > 0}


def _show_slide(axes: list[Axes], truth: Truth, tiles: Tiles, outlines: Outlines) -> None:
    """In level-0 coordinates, cropped to the tiles."""
    with open_slide(location(truth.key).pixels) as slide:
        overview = read_overview(slide, max(slide.dimensions) / PICTURE_SIDE)
    height, width = np.array(overview.pixels.shape[:2]) * overview.downsample
    (left, top), (right, bottom) = tiles["coords"].min(0), tiles["coords"].max(0) + tiles["footprint"]
    for ax in axes:
        ax.imshow(overview.pixels, extent=(0, width, height, 0))
        ax.set(xlim=(left, right), ylim=(bottom, top))
        ax.set_axis_off()
        if truth.annotation:
            rings = shapely.get_rings(shapely.get_parts(outlines.shape(truth, tiles)))
            lines = [shapely.get_coordinates(ring) for ring in rings]
            ax.add_collection(LineCollection(lines, colors=colour(0), linewidths=1.6, label="outline", zorder=3))


def _mark(ax: Axes, tiles: Tiles, chosen: np.ndarray, label: str) -> None:
    squares = tiles["coords"][chosen][:, None] + CORNERS * tiles["footprint"]
    ax.add_collection(
        PolyCollection(squares, facecolors="#F0E44280", edgecolors="#B8A900", linewidths=0.4, label=label)
    )


def _legend(ax: Axes) -> None:
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2)

"""A picture of one test tile under each of the paper's corruptions."""

import numpy as np
from matplotlib.figure import Figure

from slidebag.evaluation.results import read_truth
from slidebag.features.hdf5 import read_grid
from slidebag.graph.outputs import TableTask
from slidebag.report.charts import nothing_to_show
from slidebag.report.style import panels
from slidebag.slides.slide import open_slide
from slidebag.store.locations import location
from slidebag.transforms.base import CORRUPTERS, corruption_of

PAPERS = {each.title: name for name, each in CORRUPTERS.items() if each.title}
ROWS = {title: [name] for title, name in PAPERS.items()} | {"All three": list(PAPERS.values())}
CANDIDATES = 32


def corrupted_tiles(table: TableTask) -> Figure:
    import torch

    from slidebag.transforms.corruptions.chain import CorruptionChain

    tiling = table.cells[0].tiling
    assert tiling
    slides = (slide for bag in read_truth(table.cells[0].truth) for slide in bag.slides)
    key = next((slide.key for slide in slides if tiling.path(slide.key).exists()), None)
    if not key or not (grid := read_grid(tiling.path(key))):
        return nothing_to_show("No test slide could be tiled.")
    with open_slide(location(key).path, location(key).mpp) as slide:
        tiles = slide.read_tiles(
            grid.coords[:: 1 + len(grid.coords) // CANDIDATES], tiling.mpp, tiling.size, tiling.tolerance
        )
    darkest = tiles[tiles.mean(axis=(1, 2, 3)).argmin()]
    figure, axes = panels(6 * len(ROWS), 1.15, 1.15, columns=6)
    for ax, (row, severity) in zip(axes, np.ndindex(len(ROWS), 6), strict=True):
        title, tile = list(ROWS)[row], darkest
        if severity:
            chain = CorruptionChain(corruption_of(ROWS[title], severity))
            images = torch.from_numpy(chain.on_host(darkest[None].copy(), [[0]])).permute(0, 3, 1, 2)
            tile = chain.on_device(images, [[0]])[0].permute(1, 2, 0).numpy()
        ax.imshow(tile)
        ax.set(xticks=[], yticks=[], frame_on=False, ylabel="" if severity else title)
        ax.set_title("" if row else f"Severity {severity}" if severity else "Clean")
    return figure

"""What all figures share: colours that colour-blind readers can tell apart, and type fit for print."""

from math import ceil
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image, ImageOps

from slidebag.cohorts.cohort import SYNTHETIC_NOTE
from slidebag.files import atomic

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]  # Okabe and Ito's
DASHES = ["-", "--", ":", "-."]
MARKERS = "osD^vP"

mpl.rcParams.update({
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a dollar sign in a user's text stays one
    "pdf.fonttype": 42,
})  # fmt: skip


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def panels(count: int, width: float, height: float, columns: int = 4) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = ceil(count / columns)
    figure = Figure((width * columns, height * rows + 0.3), layout=ConstrainedLayoutEngine(hspace=0.08))
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def rendered(figure: Figure, dpi: int) -> Image.Image:
    """Without its margins. `savefig` would draw it twice to find those."""
    figure.set_dpi(dpi)
    (canvas := FigureCanvasAgg(figure)).draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    return ImageOps.expand(image.crop(ImageOps.invert(image).getbbox()), dpi // 10, "white")


def save_figure(figure: Figure, notes: list[str], paths: list[Path]) -> None:
    """Notes go in the file's properties, so that the plot is fit to print. Only synthetic data is marked on it."""
    if SYNTHETIC_NOTE in notes:
        figure.supxlabel("Synthetic data", fontsize=7, color="#555555")
    figure.set_dpi(200)
    FigureCanvasAgg(figure)
    figure.draw_without_rendering()  # lays it out, once for all formats
    figure.set_layout_engine(None)
    text, box = " ".join(notes), figure.get_tightbbox().padded(0.1)
    for path in paths:
        with atomic(path) as temporary:
            about = {"CreationDate": None, "Subject": text} if path.suffix == ".pdf" else {"Description": text}
            figure.savefig(temporary, dpi=200, bbox_inches=box, metadata=about)

"""Stored features as the files of CLAM, TRIDENT and STAMP. The same features always give the same bytes."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slidebag.errors import listing
from slidebag.features import hdf5
from slidebag.files import csv_text
from slidebag.slides.grid import Grid
from slidebag.store.specs import Features, Tiling

Rows = list[tuple[str, ...]]  # the header first


@dataclass(frozen=True)
class StoredSlide:
    id: str
    patient: str
    label: str
    key: str
    spec: Features

    @property
    def path(self) -> Path:
        return self.spec.path(self.key)

    @property
    def encoder(self) -> str:
        """With any fine-tuning or stain normalisation, so that no tool takes these for the plain encoder's."""
        return self.spec.folder.name.removesuffix(f"-{self.spec.key}")

    @property
    def tiling(self) -> Tiling:
        assert self.spec.tiling
        return self.spec.tiling

    @property
    def magnification(self) -> float:
        """Nominal: 20 at 0.5 µm/px."""
        return 10 / self.tiling.mpp

    def features(self) -> np.ndarray:
        features = hdf5.read_features(self.path)
        hdf5.refuse_non_finite(features, f"{self.path} ({self.id})", "Delete it, then `slidebag run`.")
        return features

    def grid(self) -> Grid:
        grid = hdf5.read_grid(self.path)
        assert grid
        return grid


Slides = Sequence[StoredSlide]


@dataclass(frozen=True)
class Layout:
    files: dict[str, Callable[[StoredSlide], bytes]]  # a slide's, by a template of their path
    tables: dict[str, Callable[[Slides], Rows]] = field(default_factory=dict)
    guesses_types: bool = False  # whether the tool reads a column of digits as numbers
    caveats: Callable[[Slides], list[str]] = lambda _: []

    def notes(self, tool: str, slides: Slides) -> list[str]:
        notes = self.caveats(slides)
        for name, table in self.tables.items():
            if cells := dict.fromkeys(_misread(table(slides), self.guesses_types)):
                notes.append(f"In {name}, {tool} will read {listing(cells)}. Rename them in the sample sheet.")
        return notes


def _misread(rows: Rows, guesses_types: bool) -> Iterator[str]:
    """pandas takes `007` for 7 and `None` for a blank, and keeps the quote that guards a spreadsheet from `-a`."""
    import pandas as pd

    table = pd.read_csv(io.StringIO(csv_text(rows)), dtype=None if guesses_types else str)
    for row, read in zip(rows[1:], table.itertuples(index=False), strict=True):
        for cell, value in zip(row, read, strict=True):
            if cell and (pd.isna(value) or str(value) != cell):
                yield f"`{cell}` as " + ("a blank" if pd.isna(value) else f"`{value}`")


def _hdf5(datasets: Mapping[str, np.ndarray], attributes: Mapping[str, Mapping[str, Any]]) -> bytes:
    """`attributes` are by dataset, with "/" for the file's own."""
    with h5py.File(data := io.BytesIO(), "w") as file:
        for name, array in datasets.items():
            file.create_dataset(name, data=array, track_times=False)
        for name, values in attributes.items():
            file[name].attrs.update(values)
    return data.getvalue()


def _source(slide: StoredSlide) -> dict[str, str]:
    return {"slidebag_features": slide.spec.folder.name}


def _clam_tensor(slide: StoredSlide) -> bytes:
    import torch

    torch.save(torch.from_numpy(slide.features()), data := io.BytesIO())
    return data.getvalue()


def _clam_bag(slide: StoredSlide) -> bytes:
    return _hdf5({"features": slide.features(), "coords": slide.grid().coords}, {"/": _source(slide)})


def _clam_labels(slides: Slides) -> Rows:
    return [("case_id", "slide_id", "label"), *((slide.patient, slide.id, slide.label) for slide in slides)]


def _trident_tiling(slide: StoredSlide, grid: Grid) -> dict[str, Any]:
    """TRIDENT cuts tiles by the ratio of the two magnifications, so level 0's follows from the true footprint."""
    return {
        "name": slide.id,
        "patch_size": grid.size,
        "patch_size_level0": grid.footprint,
        "target_magnification": slide.magnification,
        "level0_magnification": slide.magnification * grid.footprint / grid.size,
        "overlap": slide.tiling.overlap,
    }


def _trident_patches(slide: StoredSlide) -> bytes:
    grid = slide.grid()
    return _hdf5({"coords": grid.coords}, {"coords": _trident_tiling(slide, grid)})


def _trident_bag(slide: StoredSlide) -> bytes:
    grid, about = slide.grid(), {"name": slide.id, "encoder": slide.encoder}
    attributes = {"/": _source(slide), "features": about, "coords": _trident_tiling(slide, grid)}
    return _hdf5({"features": slide.features(), "coords": grid.coords}, attributes)


def _stamp_bag(slide: StoredSlide) -> bytes:
    """STAMP's own features are float16, which ends at 65,504. Its loader takes float32 too, so nothing is narrowed.

    There is no `stamp_version`, since STAMP refuses any that is newer than itself.
    """
    grid = slide.grid()
    side = grid.size * grid.mpp  # in µm
    about = {"feat_type": "tile", "extractor": slide.encoder, "unit": "um", "tile_size_um": side}
    datasets = {"feats": slide.features(), "coords": (grid.coords * (side / grid.footprint)).astype(np.float32)}
    return _hdf5(datasets, {"/": about | {"tile_size_px": grid.size} | _source(slide)})


def _stamp_slides(slides: Slides) -> Rows:
    """Of a patient whose rows are not together, STAMP would keep only the last ones."""
    return [("PATIENT", "FILENAME"), *sorted((slide.patient, f"{slide.id}.h5") for slide in slides)]


def _patient_labels(slides: Slides) -> dict[str, str]:
    """Blank where a patient's slides differ."""
    labels = defaultdict(set)
    for slide in slides:
        labels[slide.patient].add(slide.label)
    return {patient: own.pop() if len(own) == 1 else "" for patient, own in sorted(labels.items())}


def _stamp_patients(slides: Slides) -> Rows:
    return [("PATIENT", "label"), *_patient_labels(slides).items()]


def _stamp_caveats(slides: Slides) -> list[str]:
    mixed = [patient for patient, label in _patient_labels(slides).items() if not label]
    note = (
        f"STAMP takes one label for each patient, but the slides of {listing(mixed, len(mixed))} have several. Their "
        "label in clini.csv is blank, and STAMP leaves them out of training until you fill it in."
    )
    return [note] if mixed else []


_TRIDENT_TILES = "{slide.magnification:g}x_{slide.tiling.size}px_{slide.tiling.overlap}px_overlap"
LAYOUTS = {
    "CLAM": Layout(
        {"pt_files/{slide.id}.pt": _clam_tensor, "h5_files/{slide.id}.h5": _clam_bag},
        {"labels.csv": _clam_labels},
        guesses_types=True,
    ),
    "TRIDENT": Layout(
        {
            _TRIDENT_TILES + "/features_{slide.encoder}/{slide.id}.h5": _trident_bag,
            _TRIDENT_TILES + "/patches/{slide.id}_patches.h5": _trident_patches,
        }
    ),
    "STAMP": Layout(
        {"features/{slide.id}.h5": _stamp_bag},
        {"slide.csv": _stamp_slides, "clini.csv": _stamp_patients},
        caveats=_stamp_caveats,
    ),
}

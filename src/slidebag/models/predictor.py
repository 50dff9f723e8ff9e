"""Scoring new slides with an exported model, offline."""

from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from slidebag.errors import SlidebagError, is_explainable
from slidebag.evaluation.metrics import decide, for_class, importance
from slidebag.features.extraction import encode_batches
from slidebag.features.importing import read_foreign
from slidebag.features.tiles import TileReader
from slidebag.files import load_about
from slidebag.models.assembly import Assembler
from slidebag.models.export import INDEX, REMEDY, read_model
from slidebag.models.recognition import bag_mark, slide_mark
from slidebag.models.scoring import Scorer, Verdict
from slidebag.plan.fingerprints import fingerprint, slide_fingerprint
from slidebag.slides.grid import Grid, lay_tiles
from slidebag.slides.slide import Slide, open_slide
from slidebag.vib.selection import read_chosen


@dataclass(frozen=True)
class SlidePrediction:
    label: str
    probabilities: dict[str, float]  # the mean over the model's runs
    by_run: np.ndarray  # (runs, classes)
    scores: np.ndarray  # (N,) each tile's importance: its rank within the slide from 0 to 1, averaged over runs
    grid: Grid | None  # the tiles' `coords` and level-0 `footprint`; None for a model of imported features
    dropped_tiles: int = 0
    training_slide: bool | None = None  # whether the model trained or validated on it; None if it cannot tell


class Model:
    """The ensemble of an experiment's seeds and folds."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        stored = read_model(folder)
        self.about, self._trained_on = stored.about, stored.trained_on
        self.classes, self.tiling = self.about.classes, self.about.runs[0].features.tiling
        self.name = f"{self.about.experiment}-{fingerprint(folder / INDEX)[:8]}"
        try:
            self._assemble(stored.files, device)
        except (RuntimeError, ValueError, KeyError, TypeError, AssertionError, ZeroDivisionError) as error:
            if is_explainable(error) or self._trained_on is not None:  # a folder with checksums is as it was exported
                raise
            raise SlidebagError(f"{folder / INDEX} does not describe the weights beside it. {REMEDY}") from error

    def _assemble(self, files: dict[Path, Path], device: torch.device) -> None:
        self._assembler = assembler = Assembler(device, files)
        with torch.random.fork_rng(devices=[]):  # building a model seeds torch, which is not the caller's concern
            self._scorers = [Scorer(assembler, run, self.about.top_k) for run in self.about.runs]
            specs = {run.features.key: run.features for run in self.about.runs if self.tiling}
            self._encoders = {key: (spec, assembler.encoder(spec).optimized(device)) for key, spec in specs.items()}
        heads = [load_about(files[run.path]) for run in self.about.runs]
        self._width = heads[0]["width"]
        thresholded = self.about.decision == "youden" and len(self.classes) == 2
        self.threshold = float(np.mean([head["threshold"] for head in heads])) if thresholded else None

    def predict(self, path: str | PathLike[str], mpp: float | None = None) -> SlidePrediction:
        """`mpp` replaces the µm per pixel that the slide records. A model of imported features takes a file of them."""
        if not self.tiling:
            features = read_foreign(Path(path))
            return self._combine(path, self._score_features(Path(path), features), None, bag_mark(features))
        with open_slide(path, mpp) as slide:
            laid, key = lay_tiles(slide, self.tiling), slide_fingerprint(slide.path)
            verdicts, grid = self._score_slide(slide, laid, key)
        found = self._combine(path, verdicts, grid, slide_mark(key))
        return replace(found, dropped_tiles=len(laid.coords) - len(grid.coords))

    def _score_slide(self, slide: Slide, laid: Grid, key: str) -> tuple[list[Verdict], Grid]:
        device = self._assembler.device
        verdicts: dict[Scorer, Verdict] = {}
        for features_key, (spec, encoder) in self._encoders.items():
            indices, rows = zip(*encode_batches(TileReader(slide, laid, spec, device, key), encoder), strict=True)
            bag = torch.from_numpy(np.concatenate(rows)).to(device)
            grid = replace(laid, coords=laid.coords[np.concatenate(indices)])
            read = partial(read_chosen, TileReader(slide, grid, spec, device, key))
            verdicts |= {each: each(key, bag, read) for each in self._scorers if each.run.features.key == features_key}
        return [verdicts[scorer] for scorer in self._scorers], grid

    def _score_features(self, path: Path, features: np.ndarray) -> list[Verdict]:
        bag = torch.from_numpy(features).to(self._assembler.device)
        if bag.shape[1] != self._width:
            raise SlidebagError(
                f"{path} has {bag.shape[1]} features per tile, not the model's {self._width}. Use its encoder."
            )
        return [scorer(path.name, bag, np.asarray) for scorer in self._scorers]

    def _combine(self, source: object, verdicts: list[Verdict], grid: Grid | None, mark: str) -> SlidePrediction:
        by_run = np.stack([verdict.probabilities for verdict in verdicts])
        if not np.isfinite(by_run).all():
            raise SlidebagError(
                f"{source} gets no finite probability from the model {self.name}. Check the scale of its features, "
                "and copy the model again."
            )
        mean = by_run.mean(axis=0)
        decided = decide(mean[None], self.threshold)[0]
        shown = self.about.positive if len(self.classes) == 2 else decided
        scores = importance([{"attention": for_class(verdict.tiles["attention"], shown)} for verdict in verdicts])
        probabilities = dict(zip(self.classes, mean.tolist(), strict=True))
        seen = None if self._trained_on is None else mark in self._trained_on
        return SlidePrediction(self.classes[decided], probabilities, by_run, scores, grid, training_slide=seen)


def load_model(folder: str | PathLike[str], device: str | torch.device | None = None) -> Model:
    """Open results/models/<experiment>, by default on the GPU if there is one. This runs no code from the files."""
    return Model(Path(folder), torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu")))

"""Scoring new slides with an exported model, offline."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from slidebag.devices import chosen_device
from slidebag.errors import SlidebagError, is_explainable, listing
from slidebag.evaluation.tile_scores import for_class, importance
from slidebag.features.extraction import EncodedSlide
from slidebag.features.hdf5 import read_features, read_grid
from slidebag.features.importing import attributes_of, checked_features, read_foreign
from slidebag.features.tiles import TileReader
from slidebag.files import load_about
from slidebag.methods.vib.selection import among_all, read_chosen
from slidebag.mil.bags import Bag
from slidebag.models.assembly import Assembler
from slidebag.models.encoders import Encoders
from slidebag.models.export import INDEX, REMEDY, read_model
from slidebag.models.recognition import bag_mark, slide_mark
from slidebag.models.scoring import Scorer, Verdict
from slidebag.naming.slide_files import is_feature_file
from slidebag.plugins import PluginFiles, blaming_plugins, use_plugins
from slidebag.records import digest
from slidebag.slides.grid import Grid, lay_tiles, positions
from slidebag.slides.slide import Slide, open_slide
from slidebag.store.fingerprints import fingerprint, slide_fingerprint
from slidebag.store.specs import Features
from slidebag.targets.base import TARGETS

SlidePath = str | PathLike[str]


@dataclass(frozen=True)
class SlidePrediction:
    """For one bag. With several slides, their tiles follow each other."""

    label: str
    probabilities: dict[str, float]  # the mean over the model's runs
    by_run: np.ndarray  # (runs, classes)
    embeddings: np.ndarray  # (runs, W): what each run's classifier sees. Every run has a space of its own
    scores: np.ndarray  # (N,) each tile's importance: its rank within the bag from 0 to 1, averaged over runs
    scores_by_class: dict[str, np.ndarray]  # the same for each class, where the aggregator tells them apart
    grids: list[Grid]  # each slide's tile `coords` and level-0 `footprint`; none for bare features
    dropped_tiles: int = 0
    training_slide: bool | None = None  # whether the model trained or validated on it; None if it cannot tell

    @property
    def grid(self) -> Grid | None:
        return self.grids[0] if len(self.grids) == 1 else None


class Model:
    """The ensemble of an experiment's seeds and folds."""

    def __init__(self, folder: Path, device: torch.device, plugins: PluginFiles = ()) -> None:
        stored = read_model(folder)
        self.about, self._trained_on, self._device = stored.about, stored.trained_on, device
        self.target, self.tiling = TARGETS.chosen(self.about.target), self.about.runs[0].features.tiling
        self.classes = list(self.target.classes)
        self.name = f"{self.about.experiment}-{fingerprint(folder / INDEX)[:8]}"
        use_plugins(plugins)
        try:
            with blaming_plugins():
                self._assemble(stored.files)
        except SlidebagError as error:
            raise SlidebagError(f"{folder / INDEX}: {error}") from error
        except (RuntimeError, ValueError, KeyError, TypeError, AssertionError, ZeroDivisionError) as error:
            if is_explainable(error) or self._trained_on is not None:  # a folder with checksums is as it was exported
                raise
            raise SlidebagError(f"{folder / INDEX} does not describe the weights beside it. {REMEDY}") from error

    def _assemble(self, files: dict[Path, Path]) -> None:
        in_fp32 = self._trained_on is None and self._device.type == "cpu"  # as models of format 1 always predicted
        assembler = Assembler(self._device, files, "fp32" if in_fp32 else "mixed")
        self._locate = assembler.locate
        with torch.random.fork_rng(devices=[]):  # building a model seeds torch, which is not the caller's concern
            self._scorers = [Scorer(assembler, run, self.about.top_k) for run in self.about.runs]
            specs = {run.scored_features.key: run.scored_features for run in self.about.runs if self.tiling}
            self._encoders = Encoders(assembler, specs.values())
        # Features can stand in for slides only if all runs read the same ones, and nothing else.
        alone = len(specs) == 1 and not self.about.runs[0].tuning and not self.about.runs[0].features.cascade
        self._own = next(((spec, assembler.weights_hash(spec)) for spec in specs.values() if alone), None)
        runs = [load_about(files[run.path]) for run in self.about.runs]
        self._width = runs[0]["width"]
        thresholded = self.target.is_thresholded(self.about.decision)
        self.threshold = float(np.mean([run["threshold"] for run in runs])) if thresholded else None

    def predict(self, slides: SlidePath | Sequence[SlidePath], mpp: float | None = None) -> SlidePrediction:
        """Several slides make one bag. Files of the model's own features, imported or encoded, can stand in for them.

        `mpp` replaces the µm per pixel that the slides record.
        """
        paths = [Path(slides)] if isinstance(slides, str | PathLike) else [Path(each) for each in slides]
        if not paths or len({path.resolve() for path in paths}) < len(paths):
            raise SlidebagError(f"A bag takes one or more slides, each once, but got [{listing(paths)}].")
        if not self.tiling:
            arrays = [self._fitting(read_foreign(path), path) for path in paths]
            return self._from_features(listing(paths), Bag.of(arrays), list(map(bag_mark, arrays)))
        if any(map(is_feature_file, paths)):
            return self._from_own_files(paths)
        with ExitStack() as stack:
            opened = [stack.enter_context(open_slide(path, mpp)) for path in paths]
            laid = {slide_fingerprint(slide.path): (slide, lay_tiles(slide, self.tiling)) for slide in opened}
            if len(laid) < len(paths):
                raise SlidebagError(f"Some of {listing(paths)} are one slide. Give each once.")
            return self._from_slides(listing(paths), laid)

    def predict_features(self, features: Any, coords: Any = None) -> SlidePrediction:
        """From what `load_encoder(...).encode` gives, or from an (N, D) array or tensor of the model's own encoder.

        `coords` are the array's (N, 2) x and y in tiles, for an aggregator that needs them.
        """
        if isinstance(features, EncodedSlide):
            self._require_recipe("This slide", features.spec.recipe(features.weights))
            return self._from_encoded("The slide", [features])
        if self.tiling and self._own_features()[0].tuned:
            raise SlidebagError(f"The model {self.name} has a fine-tuned encoder, so it needs slides. Call `predict`.")
        array = self._fitting(checked_features(features, "The array"), "The array")
        if coords is None and self._scorers[0].model.aggregator.needs_coords:
            raise SlidebagError(f"The model {self.name} needs `coords`: each tile's x and y, in tiles.")
        if coords is not None and (coords := checked_features(coords, "`coords`")).shape != (len(array), 2):
            raise SlidebagError(f"`coords` has the shape {coords.shape}. Give x and y for each of {len(array)} tiles.")
        bag = Bag.of([array], None if coords is None else [positions(coords, 1)])
        return self._from_features("The array", bag, [] if self.tiling else [bag_mark(array)])

    def _own_features(self) -> tuple[Features, str]:
        """Their spec, and the hash of their weights."""
        if not self.tiling:
            raise SlidebagError(f"The model {self.name} was trained on imported features. Give it an array of those.")
        if not self._own:
            raise SlidebagError(
                f"The model {self.name} has fine-tuned encoders, a cascade or several stain normalisers, so it needs "
                "slides. Give it those."
            )
        return self._own

    def _require_recipe(self, source: object, recipe: str) -> None:
        spec, weights = self._own_features()
        if recipe not in (spec.recipe(weights), digest([spec.key, weights])):  # the second is that of format 1
            assert spec.weights and spec.tiling
            raise SlidebagError(
                f"{source} has another encoder, tiling, stain or precision than the model {self.name}, or was made by "
                f"another tool. Encode with its settings ({spec.weights.name}, {spec.tiling.size} px at "
                f"{spec.tiling.mpp:g} µm/px), or give it the slide."
            )

    def _from_own_files(self, paths: list[Path]) -> SlidePrediction:
        slides = []
        for path in paths:
            about = attributes_of(path)
            recipe, _, rest = str(about.get("key", "")).partition("-")
            self._require_recipe(path, about.get("recipe", recipe))
            grid, key = read_grid(path), about.get("fingerprint", rest).partition("-")[0]
            assert grid
            features = checked_features(read_features(path), path)
            slides.append(EncodedSlide(features, grid, int(about["dropped_tiles"]), *self._own_features(), key))
        if len({slide.key for slide in slides}) < len(slides):
            raise SlidebagError(f"Some of {listing(paths)} are one slide. Give each once.")
        return self._from_encoded(listing(paths), slides)

    def _from_encoded(self, source: str, slides: list[EncodedSlide]) -> SlidePrediction:
        found = self._from_features(source, self._bag_of(slides), [slide_mark(slide.key) for slide in slides])
        return _placed(found, slides)

    def _fitting(self, features: np.ndarray, source: object) -> np.ndarray:
        if features.shape[1] != self._width:
            raise SlidebagError(
                f"{source} has {features.shape[1]} features per tile, not the model's {self._width}. Use its encoder."
            )
        return features

    def _bag_of(self, slides: list[EncodedSlide]) -> Bag:
        coords = [positions(slide.grid.coords, slide.grid.footprint) for slide in slides]
        return Bag.of([slide.features for slide in slides], coords)

    def _from_features(self, source: str, bag: Bag, marks: list[str]) -> SlidePrediction:
        bag = bag.to(self._device)
        return self._combine(source, [scorer(source, bag, np.asarray) for scorer in self._scorers], marks)

    def _from_slides(self, source: str, laid: dict[str, tuple[Slide, Grid]]) -> SlidePrediction:
        verdicts: dict[Scorer, Verdict] = {}
        whole: list[EncodedSlide] = []
        for found in zip(
            *(self._encoders.encode(slide, grid, key) for key, (slide, grid) in laid.items()), strict=True
        ):
            slides, spec = list(found), found[0].spec
            whole = whole or slides  # a cascade's cheap features come first
            bag, read = self._bag_of(slides).to(self._device), partial(self._pixels, laid, slides)
            for scorer in (each for each in self._scorers if each.run.scored_features.key == spec.key):
                verdicts[scorer] = verdict = scorer("+".join(laid), bag, read)
                if spec.cascade:
                    grids = ([slide.grid for slide in each] for each in (slides, whole))
                    verdicts[scorer] = replace(verdict, tiles=among_all(verdict.tiles, *grids))
        ordered = [verdicts[scorer] for scorer in self._scorers]
        return _placed(self._combine(source, ordered, list(map(slide_mark, laid))), whole)

    def _pixels(self, laid: dict[str, tuple[Slide, Grid]], slides: list[EncodedSlide], rows: np.ndarray) -> np.ndarray:
        readers = [
            TileReader(laid[each.key][0], each.grid, each.spec, self._device, each.key, self._locate) for each in slides
        ]
        return read_chosen(readers, rows)

    def _combine(self, source: str, verdicts: list[Verdict], marks: list[str]) -> SlidePrediction:
        by_run = np.stack([verdict.probabilities for verdict in verdicts])
        if not np.isfinite(by_run).all():
            raise SlidebagError(
                f"{source} gets no finite probability from the model {self.name}. Check the scale of its features, "
                "and copy the model again."
            )
        mean = by_run.mean(axis=0)
        decided = self.target.decide(mean[None], self.threshold)[0]
        scores = [
            importance([{"attention": for_class(verdict.tiles["attention"], number)} for verdict in verdicts])
            for number in range(len(self.classes))
        ]
        return SlidePrediction(
            label=self.classes[decided],
            probabilities=dict(zip(self.classes, mean.tolist(), strict=True)),
            by_run=by_run,
            embeddings=np.stack([verdict.embedding for verdict in verdicts]),
            scores=scores[self.target.positive if len(self.classes) == 2 else decided],
            scores_by_class=dict(zip(self.classes, scores, strict=True)),
            grids=[],
            training_slide=not self._trained_on.isdisjoint(marks) if marks and self._trained_on is not None else None,
        )


def _placed(found: SlidePrediction, slides: list[EncodedSlide]) -> SlidePrediction:
    dropped = sum(slide.dropped_tiles for slide in slides)
    return replace(found, grids=[slide.grid for slide in slides], dropped_tiles=dropped)


def load_model(
    folder: str | PathLike[str], device: str | torch.device | None = None, plugins: PluginFiles = ()
) -> Model:
    """Open results/models/<experiment>, by default on the GPU if there is one.

    This runs no code that the folder holds or names. If the model needs a plug-in file, supply it in `plugins`.
    """
    return Model(Path(folder), chosen_device(device), plugins)

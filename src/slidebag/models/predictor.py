"""Scoring new slides with an exported model, offline."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from slidebag.devices import chosen_device
from slidebag.errors import SlidebagError, is_explainable, listing
from slidebag.evaluation.familiarity import bag_distance, mean_feature
from slidebag.evaluation.tile_scores import for_class, importance, mean_evidence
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
from slidebag.models.prediction import SlidePrediction, in_any_order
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


class Model:
    """The ensemble of an experiment's seeds and folds."""

    def __init__(self, folder: Path, device: torch.device, plugins: PluginFiles = ()) -> None:
        stored = read_model(folder)
        self.about, self._trained_on, self._device = stored.about, stored.trained_on, device
        self.target, self.tiling = TARGETS.chosen(self.about.target), self.about.runs[0].features.tiling
        self.classes, self.unit = list(self.target.classes), self.about.unit
        self.threshold, self._stored = stored.rule.threshold_of(self.target.positive), stored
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
        self._width = load_about(files[self.about.runs[0].path])["width"]

    def predict(self, slides: SlidePath | Sequence[SlidePath], mpp: float | None = None) -> SlidePrediction:
        """Several slides make one bag. Files of the model's own features, imported or encoded, can stand in for them.

        `mpp` replaces the µm per pixel that the slides record.
        """
        paths = [Path(slides)] if isinstance(slides, str | PathLike) else [Path(each) for each in slides]
        if not paths or len({path.resolve() for path in paths}) < len(paths):
            raise SlidebagError(f"A bag takes one or more slides, each once, but got [{listing(paths)}].")
        if not self.tiling:
            arrays = [(self._fitting(read_foreign(path), path), slide_fingerprint(path)) for path in paths]
            return _as_one_bag(paths, arrays, self._from_imported)
        if any(map(is_feature_file, paths)):
            return _as_one_bag(paths, [(slide, slide.key) for slide in map(self._own_file, paths)], self._from_encoded)
        with ExitStack() as stack:
            opened = [stack.enter_context(open_slide(path, mpp)) for path in paths]
            laid = [((slide, lay_tiles(slide, self.tiling)), slide_fingerprint(slide.path)) for slide in opened]
            return _as_one_bag(paths, laid, self._from_slides)

    def predict_features(self, features: Any, coords: Any = None) -> SlidePrediction:
        """From what `load_encoder(...).encode` gives, or from an (N, D) array or tensor of the model's own encoder.

        `coords` are the array's (N, 2) x and y in tiles, for an aggregator that needs them.
        """
        if isinstance(features, EncodedSlide):
            self._require_recipe("This slide", features.spec.recipe(features.weights))
            return self._from_encoded("The slide", {features.key: features})
        if self.tiling and self._own_features()[0].tuned:
            raise SlidebagError(f"The model {self.name} has a fine-tuned encoder, so it needs slides. Call `predict`.")
        array = self._fitting(checked_features(features, "The array"), "The array")
        if coords is None and self._scorers[0].model.aggregator.needs_coords:
            raise SlidebagError(f"The model {self.name} needs `coords`: each tile's x and y, in tiles.")
        if coords is not None and (coords := checked_features(coords, "`coords`")).shape != (len(array), 2):
            raise SlidebagError(f"`coords` has the shape {coords.shape}. Give x and y for each of {len(array)} tiles.")
        bag = Bag.of([array], None if coords is None else [positions(coords, 1)])
        return self._from_features("The array", bag, [array], [] if self.tiling else [bag_mark(array)])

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

    def _own_file(self, path: Path) -> EncodedSlide:
        about = attributes_of(path)
        recipe, _, rest = str(about.get("key", "")).partition("-")
        self._require_recipe(path, about.get("recipe", recipe))
        grid, key = read_grid(path), about.get("fingerprint", rest).partition("-")[0]
        assert grid
        features = checked_features(read_features(path), path)
        return EncodedSlide(features, grid, int(about["dropped_tiles"]), *self._own_features(), key)

    def _from_imported(self, source: str, by_key: dict[str, np.ndarray]) -> SlidePrediction:
        arrays = list(by_key.values())
        return self._from_features(source, Bag.of(arrays), arrays, list(map(bag_mark, arrays)))

    def _from_encoded(self, source: str, by_key: dict[str, EncodedSlide]) -> SlidePrediction:
        slides, marks = list(by_key.values()), list(map(slide_mark, by_key))
        found = self._from_features(source, self._bag_of(slides), [slide.features for slide in slides], marks)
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

    def _from_features(self, source: str, bag: Bag, slides: list[np.ndarray], marks: list[str]) -> SlidePrediction:
        bag, means = bag.to(self._device), np.array(list(map(mean_feature, slides)))
        verdicts = [scorer(source, bag, np.asarray) for scorer in self._scorers]
        return self._combine(source, verdicts, [means] * len(verdicts), list(map(len, slides)), marks)

    def _from_slides(self, source: str, laid: dict[str, tuple[Slide, Grid]]) -> SlidePrediction:
        verdicts: dict[Scorer, Verdict] = {}
        whole: list[EncodedSlide] = []
        means: dict[str, np.ndarray] = {}
        for found in zip(
            *(self._encoders.encode(slide, grid, key) for key, (slide, grid) in laid.items()), strict=True
        ):
            slides, spec = list(found), found[0].spec
            whole = whole or slides  # a cascade's cheap features come first
            means[spec.key] = np.array([mean_feature(slide.features) for slide in slides])
            bag, read = self._bag_of(slides).to(self._device), partial(self._pixels, laid, slides)
            for scorer in (each for each in self._scorers if each.run.scored_features.key == spec.key):
                verdicts[scorer] = verdict = scorer("+".join(laid), bag, read)
                if spec.cascade:
                    grids = ([slide.grid for slide in each] for each in (slides, whole))
                    verdicts[scorer] = replace(verdict, tiles=among_all(verdict.tiles, *grids))
        ordered = [verdicts[scorer] for scorer in self._scorers]
        by_run = [means[run.scored_features.of_all_tiles.key] for run in self.about.runs]
        tiles = [len(slide.features) for slide in whole]
        return _placed(self._combine(source, ordered, by_run, tiles, list(map(slide_mark, laid))), whole)

    def _pixels(self, laid: dict[str, tuple[Slide, Grid]], slides: list[EncodedSlide], rows: np.ndarray) -> np.ndarray:
        readers = [
            TileReader(laid[each.key][0], each.grid, each.spec, self._device, each.key, self._locate) for each in slides
        ]
        return read_chosen(readers, rows)

    def _combine(
        self, source: str, verdicts: list[Verdict], means: list[np.ndarray], tiles: list[int], marks: list[str]
    ) -> SlidePrediction:
        """`means` are each run's (slides, D) mean features."""
        target, stored, raw = self.target, self._stored, np.stack([verdict.prediction for verdict in verdicts])
        if not np.isfinite(raw).all():
            raise SlidebagError(
                f"{source} gets no finite prediction from the model {self.name}. Check the scale of its features, "
                "and copy the model again."
            )
        mean = target.adjust(raw.mean(axis=0, keepdims=True), stored.rule)
        calls = target.decide(mean, stored.rule)
        scores = [
            importance([{"attention": for_class(verdict.tiles["attention"], number)} for verdict in verdicts])
            for number in range(target.outputs)
        ]
        evidence, shown = mean_evidence([verdict.tiles for verdict in verdicts]), target.shown(calls[0])
        distances = [familiar.distances(each) for familiar, each in zip(stored.familiar, means, strict=False)]
        return SlidePrediction(
            columns={name: np.asarray(cells).item() for name, cells in target.predicted(mean, calls).items()},
            words=target.say(mean[0], calls[0]),
            value=None if self.classes else mean.item(),
            probabilities=dict(zip(self.classes, mean[0].tolist(), strict=False)),
            by_run=np.concatenate(
                [target.adjust(each[None], rule) for each, rule in zip(raw, stored.rules, strict=True)]
            ),
            embeddings=np.stack([verdict.embedding for verdict in verdicts]),
            scores=scores[shown],
            scores_by_class=dict(zip(self.classes, scores, strict=False)),
            evidence=evidence[shown],
            evidence_by_class=dict(zip(self.classes, evidence, strict=False)),
            meaning=target.evidence_for(shown),
            tiles=tiles,
            distance=bag_distance(distances) if distances else None,
            training_slide=not self._trained_on.isdisjoint(marks) if marks and self._trained_on is not None else None,
            grids=[],
        )


def _as_one_bag[Part](
    paths: list[Path], slides: list[tuple[Part, str]], predict: Callable[[str, dict[str, Part]], SlidePrediction]
) -> SlidePrediction:
    """Each of the `slides` comes with its fingerprint."""
    if len(by_key := {key: slide for slide, key in slides}) < len(slides):
        raise SlidebagError(f"Some of {listing(paths)} are one slide. Give each once.")
    return in_any_order(by_key, partial(predict, listing(paths)))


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

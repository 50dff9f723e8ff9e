"""An encoder with its tiling, outside any workflow: for `slidebag encode`, and for Python."""

from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from slidebag.config.experiments import CHECKPOINT_SETTINGS, Experiment
from slidebag.config.schema import Settings
from slidebag.devices import chosen_device
from slidebag.errors import SlidebagError, raise_all, unknown
from slidebag.features.encoder import TileEncoder
from slidebag.features.extraction import encode_batches
from slidebag.features.tiles import Locate, TileReader
from slidebag.features.weights import fetch_weights
from slidebag.models.contracts import check_encoder_of
from slidebag.plugins import PluginFiles, blaming_plugins, use_plugins
from slidebag.records import validated
from slidebag.slides.grid import Grid, lay_tiles
from slidebag.slides.slide import Slide, open_slide
from slidebag.store.fingerprints import fingerprint, slide_fingerprint
from slidebag.store.specs import Features, Tiling
from slidebag.transforms.base import LearnedStain


@dataclass(frozen=True)
class EncodedSlide:
    features: np.ndarray  # (N, D)
    grid: Grid  # those tiles' `coords` and level-0 `footprint`
    dropped_tiles: int
    spec: Features
    weights: str  # their hash
    key: str  # the slide's fingerprint


def encoded(
    slide: Slide, laid: Grid, spec: Features, encoder: TileEncoder, key: str, locate: Locate = Path
) -> EncodedSlide:
    reader = TileReader(slide, laid, spec, encoder.device, key, locate)
    indices, rows = zip(*encode_batches(reader, encoder), strict=True)
    grid = replace(laid, coords=laid.coords[np.concatenate(indices)])
    dropped = len(laid.coords) - len(grid.coords)
    return EncodedSlide(np.concatenate(rows), grid, dropped, spec, encoder.about["sha256"], key)


class SlideEncoder:
    def __init__(self, settings: dict[str, Any], tiles: dict[str, Any], plugins: PluginFiles) -> None:
        """`settings` and `tiles` are keys of the config."""
        use_plugins(plugins)
        allowed = ["encoder", *CHECKPOINT_SETTINGS, "precision", "stain"]
        raise_all(f"options: {unknown('setting', name, allowed)}" for name in settings if name not in allowed)
        experiment = Experiment().with_settings(validated(Settings, settings, "options").stated)
        if isinstance(experiment.stain, LearnedStain):
            raise SlidebagError(
                f"The stain normaliser '{experiment['stain']}' must first learn from a cohort's training slides. "
                "Set it in a config's experiment, whose exported model then brings it along."
            )
        self.tiling = validated(Tiling, tiles, "options")
        self.spec = experiment.features(self.tiling, partial(fingerprint, whole=True))
        assert self.spec.weights and self.spec.precision
        with blaming_plugins(), torch.random.fork_rng(devices=[]):
            check_encoder_of(self.spec.weights)
            self.network = TileEncoder(*fetch_weights(self.spec.weights, experiment["weights"]), self.spec.precision)

    def to(self, device: torch.device) -> Self:
        """int8 features are computed on the CPU."""
        self.network.optimized(torch.device("cpu") if self.spec.precision == "int8" else device)
        return self

    def encode(self, path: str | PathLike[str], mpp: float | None = None) -> EncodedSlide:
        """`mpp` replaces the µm per pixel that the slide records."""
        with open_slide(path, mpp) as slide:
            return encoded(slide, lay_tiles(slide, self.tiling), self.spec, self.network, slide_fingerprint(slide.path))


def load_encoder(
    encoder: str | None = None,
    tiles: dict[str, Any] | None = None,
    device: str | torch.device | None = None,
    plugins: PluginFiles = (),
    **settings: Any,
) -> SlideEncoder:
    """`tiles` and the settings (`weights`, `encoder_args`, `normalization`, `precision`, `stain`) are the config's."""
    return SlideEncoder(settings | {"encoder": encoder}, tiles or {}, plugins).to(chosen_device(device))

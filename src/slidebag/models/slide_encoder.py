"""An encoder with its tiling, outside any workflow: for `slidebag encode`, and for Python."""

from functools import partial
from os import PathLike
from typing import Any, Self

import torch

from slidebag.config.experiments import CHECKPOINT_SETTINGS, Experiment
from slidebag.config.schema import Settings
from slidebag.devices import chosen_device
from slidebag.encoders.names import encoder_named
from slidebag.errors import SlidebagError, raise_all, unknown
from slidebag.features.encoder import TileEncoder
from slidebag.features.extraction import EncodedSlide, Feed, Pass
from slidebag.features.family import Family
from slidebag.features.weights import fetch_weights
from slidebag.models.contracts import check_encoder_of
from slidebag.plugins import PluginFiles, blaming_plugins, use_plugins
from slidebag.records import validated
from slidebag.slides.grid import lay_tiles
from slidebag.slides.slide import open_slide
from slidebag.store.fingerprints import fingerprint, slide_fingerprint
from slidebag.store.specs import Tiling
from slidebag.transforms.base import LearnedStain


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
        own_size = encoder_named(experiment["encoder"]).tile_size
        self.tiling = validated(Tiling, ({"size": own_size} if own_size else {}) | tiles, "options")
        self.spec = spec = experiment.features(self.tiling, partial(fingerprint, whole=True))
        assert spec.weights and spec.precision
        with blaming_plugins(), torch.random.fork_rng(devices=[]):
            check_encoder_of(spec.weights)
            self.network = TileEncoder(*fetch_weights(spec.weights, experiment["weights"]), spec.precision)

    def to(self, device: torch.device) -> Self:
        """int8 features are computed on the CPU."""
        family = Family([self.network], torch.device("cpu") if self.spec.precision == "int8" else device)
        self.feed = Feed(family, [self.spec], [self.network.about["sha256"]])
        return self

    def encode(self, path: str | PathLike[str], mpp: float | None = None) -> EncodedSlide:
        """`mpp` replaces the µm per pixel that the slide records."""
        with open_slide(path, mpp) as slide:
            return Pass(slide, lay_tiles(slide, self.tiling), [self.feed], slide_fingerprint(slide.path)).in_memory()[0]


def load_encoder(
    encoder: str | None = None,
    tiles: dict[str, Any] | None = None,
    device: str | torch.device | None = None,
    plugins: PluginFiles = (),
    **settings: Any,
) -> SlideEncoder:
    """`tiles` and the settings are the config's. The tiles' size defaults to the encoder's own."""
    return SlideEncoder(settings | {"encoder": encoder}, tiles or {}, plugins).to(chosen_device(device))

"""What each kind of pixel transform declares: what it is fitted on, and how it applies."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from slidebag.components import Component, Registry
from slidebag.store.specs import Corruption

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor, nn
    from torch import device as Device


class Stain(Component):
    """Applies to every slide."""

    def fit(self, pixels: np.ndarray) -> Callable[[Tensor], Tensor]:
        """From (M, 3) pixels of one slide to the function that normalises its images."""
        raise NotImplementedError


class LearnedStain(Stain):
    """One network for all slides, trained on a fold's training slides. Its fields are settings of the config."""

    @property
    def steps(self) -> int:
        raise NotImplementedError

    @property
    def critic(self) -> str | None:
        """The name of a pretrained encoder that its training needs."""
        return None

    def network(self) -> nn.Module:
        """From images to normalised ones."""
        raise NotImplementedError

    def learn(self, slides: list[Tensor], critic: nn.Module | None, device: Device, resume: Path) -> nn.Module:
        """Train its network on (n, H, W, 3) uint8 tiles of each slide, saving its progress to `resume`."""
        raise NotImplementedError


class Augmentation(Component):
    """Applies to the training slides."""

    def apply(self, images: Tensor, uniforms: Tensor) -> Tensor:
        """`uniforms` are all of each image's randomness."""
        raise NotImplementedError


class Corrupter(Component):
    """Applies to a test set, with one of the two methods below."""

    title: ClassVar[str | None] = None  # of those in the paper, which its figure shows
    on_host: ClassVar[bool] = True

    def of_tile(self, tile: np.ndarray, severity: int, seed: list[int]) -> np.ndarray:
        """On the host: (H, W, 3) uint8."""
        raise NotImplementedError

    def of_batch(self, images: Tensor, severity: int) -> Tensor:
        """On the device. It may overwrite `images`."""
        raise NotImplementedError


STAINS = Registry("stain", Stain, "slidebag.transforms")
AUGMENTATIONS = Registry("augmentation", Augmentation, "slidebag.transforms")
CORRUPTERS = Registry("corruption", Corrupter, "slidebag.transforms")


def corruption_of(names: Sequence[str], severity: int) -> Corruption:
    versions = tuple(CORRUPTERS[name].version for name in names)
    return Corruption(names=tuple(names), severity=severity, versions=versions if max(versions) > 1 else None)

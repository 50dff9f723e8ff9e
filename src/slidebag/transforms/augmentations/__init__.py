"""Augmentations that an experiment can name."""

from typing import TYPE_CHECKING

from slidebag.transforms.base import Augmentation

if TYPE_CHECKING:
    from torch import Tensor


class MocoV2(Augmentation):
    name = "mocov2"

    def apply(self, images: "Tensor", uniforms: "Tensor") -> "Tensor":
        from slidebag.transforms.augmentations.batched import mocov2_augment

        return mocov2_augment(images, uniforms)

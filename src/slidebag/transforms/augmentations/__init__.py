"""Augmentations that an experiment can name."""

from typing import TYPE_CHECKING

from slidebag.transforms.base import Augmentation

if TYPE_CHECKING:
    from torch import Tensor


class MocoV2(Augmentation):
    name = "mocov2"

    def apply(self, images: Tensor, uniforms: Tensor) -> Tensor:
        from slidebag.transforms.augmentations.batched import mocov2_augment

        return mocov2_augment(images, uniforms)


class RotateCrop(Augmentation):
    name = "rotate_crop"

    def apply(self, images: Tensor, uniforms: Tensor) -> Tensor:
        from slidebag.transforms.augmentations.batched import vib_augment

        return vib_augment(images, uniforms)


class RandomLook(Augmentation):
    name = "random_look"

    def apply(self, images: Tensor, uniforms: Tensor) -> Tensor:
        from slidebag.transforms.augmentations.look import random_look

        return random_look(images, uniforms)

"""Pixel transforms against scikit-image, Pillow and torchvision."""

import io

import numpy as np
import pytest
import torch
from helpers import tissue_image
from PIL import Image, ImageEnhance
from skimage.color import hsv2rgb, rgb2hsv
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as TF

from slidebag.store.specs import Corruption
from slidebag.transforms.augmentations.batched import UNIFORMS, mocov2_augment, vib_augment
from slidebag.transforms.augmentations.look import compress, random_look, restain
from slidebag.transforms.base import STAINS
from slidebag.transforms.corruptions.chain import CorruptionChain
from slidebag.transforms.stains.maps import CONCENTRATIONS, GLASS, RGB_TO_LMS, VECTORS


def as_batch(*tiles):
    return torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2)


def as_tile(images):
    return images[0].permute(1, 2, 0).numpy().astype(float)


def corrupt(tile, names, severity, seed=0):
    corrupter = CorruptionChain(Corruption(names=names, severity=severity))
    return as_tile(corrupter.on_device(as_batch(*corrupter.on_host(tile[None].copy(), [[seed]])), [[seed]]))


def reference(tile, name, severity):
    if name == "jpeg":
        Image.fromarray(tile).save(data := io.BytesIO(), "JPEG", quality=[25, 18, 15, 10, 7][severity - 1])
        return np.asarray(Image.open(data))
    hsv = rgb2hsv(tile / 255)
    if name == "brightness":
        hsv[..., 2] = np.minimum(hsv[..., 2] + 0.05 * severity, 1)
    else:
        hsv[..., 0] = (hsv[..., 0] + 0.02 * severity) % 1
    return (np.clip(hsv2rgb(hsv), 0, 1) * 255).astype(np.uint8)


@pytest.mark.parametrize("severity", range(1, 6))
@pytest.mark.parametrize("name", ["jpeg", "brightness", "hue"])
def test_each_corruption_is_within_one_grey_level(name, severity):
    tile = np.random.default_rng(severity).integers(0, 256, (128, 128, 3), np.uint8)
    tile[0] = np.linspace(0, 255, 128).astype(np.uint8)[:, None]  # black, greys and white have no hue
    assert np.abs(corrupt(tile, (name,), severity) - reference(tile, name, severity)).max() <= (name != "jpeg")


@pytest.mark.parametrize("names", [("jpeg", "brightness", "hue"), ("hue", "jpeg")])
def test_corruptions_apply_in_turn(names):
    expected = tile = tissue_image(64, 64)
    for name in names:
        expected = reference(expected, name, 2)
    assert np.abs(corrupt(tile, names, 2) - expected).mean() < 1


@pytest.mark.parametrize("name", ["gaussian_noise", "impulse_noise", "fog"])
def test_the_packages_corruptions_are_seeded_per_tile(name):
    pytest.importorskip("imagecorruptions", exc_type=ImportError)
    first, again, other = (corrupt(tissue_image(64, 64), (name,), 3, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_stage_2_augmentation_equals_pillow_and_torchvision():
    tile = tissue_image(96, 96)
    uniforms = torch.full((1, UNIFORMS), 0.5)
    uniforms[0, :4] = torch.tensor([0.25, 1, 0.5 + 30 / 360, 1])  # brightness 0.9, contrast 1.2, 30°, no crop
    uniforms[0, 7] = 0  # a horizontal flip
    image = ImageEnhance.Contrast(ImageEnhance.Brightness(Image.fromarray(tile)).enhance(0.9)).enhance(1.2)
    expected = TF.hflip(TF.rotate(as_batch(np.asarray(image)).float(), 30, InterpolationMode.BILINEAR))
    assert (vib_augment(as_batch(tile), uniforms) - expected).abs().mean() < 1.5


def test_moco_v2_steps_equal_torchvision():
    batch = as_batch(tissue_image(64, 64))
    uniforms = torch.full((1, UNIFORMS), 0.99)
    uniforms[0, 0] = 1
    assert torch.allclose(mocov2_augment(batch, uniforms), batch.float(), atol=0.01)
    uniforms[0, 5:10], uniforms[0, 11:13] = torch.tensor([0.25, 0.75, 0.25, 0.75, 0]), torch.tensor([0, 1])
    expected = TF.adjust_saturation(TF.adjust_contrast(TF.adjust_brightness(batch / 255, 0.8), 1.2), 0.8)
    expected = TF.gaussian_blur(TF.adjust_hue(expected, 0.05), 13, 2.0) * 255
    assert torch.allclose(mocov2_augment(batch, uniforms), expected, atol=0.1)


@pytest.mark.parametrize("augment", [vib_augment, mocov2_augment, random_look])
def test_a_tile_does_not_depend_on_its_batch(augment):
    batch = as_batch(*(tissue_image(64, 64, seed) for seed in range(6)))
    uniforms = torch.rand(6, UNIFORMS, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(augment(batch, uniforms)[4:], augment(batch[4:], uniforms[4:]), atol=1e-2)


def stained(stains, strength):
    amounts = np.random.default_rng(0).beta(0.5, 1, (96, 96, 2)) * CONCENTRATIONS * strength
    return (GLASS * np.exp(-amounts @ (stains / np.linalg.norm(stains, axis=0)).T) - 1).round().astype(np.uint8)


@pytest.mark.parametrize("quality", [15, 40, 80])
def test_the_random_looks_compression_is_pillows_jpeg(quality):
    noise = np.random.default_rng(0).normal(0, 12, (72, 56, 3))
    tile = (tissue_image(72, 56) + noise).clip(0, 255).astype(np.uint8)
    Image.fromarray(tile).save(data := io.BytesIO(), "JPEG", quality=quality)
    expected, found = np.asarray(Image.open(data), float), compress(as_batch(tile).float(), torch.tensor([quality]))
    assert np.abs(as_tile(found) - expected).mean() < 0.2 * np.abs(tile - expected).mean()


def test_restaining_scales_each_stains_amount_and_each_channels_density():
    amounts, stains, channels = np.random.default_rng(0).random((8, 8, 2)), [0.7, 1.3], [0.8, 1, 1.2]
    tile, expected = (
        256 * np.exp(-amounts @ VECTORS.T) - 1,
        256 * np.exp(-(amounts * stains) @ VECTORS.T * channels) - 1,
    )
    found = restain(as_batch(tile).float(), torch.tensor([stains]), torch.tensor([channels]))
    np.testing.assert_allclose(as_tile(found), expected, atol=0.01)


def test_a_random_look_stays_in_range_and_one_tile_in_five_is_only_turned():
    tile = np.random.default_rng(0).choice(np.array([0, 90, 255], np.uint8), (16, 16, 3))
    found = random_look(as_batch(*[tile] * 500), torch.rand(500, UNIFORMS, generator=torch.Generator().manual_seed(0)))
    assert ((found >= 0) & (found <= 255)).all()
    turns = as_batch(*(np.rot90(each, count) for each in (tile, tile[::-1]) for count in range(4)))
    matches = (found[:, None] == turns).flatten(2).all(2)
    assert matches.any(0).all()
    assert matches.any(1).float().mean() == pytest.approx(0.2, abs=0.05)


STAININGS = stained(VECTORS, 0.8), stained(VECTORS * [[0.7], [1], [1.25]], 0.5)


def normalised(method, tile):
    return as_tile(STAINS[method]().fit(tile.reshape(-1, 3))(as_batch(tile)))


@pytest.mark.parametrize("tile", STAININGS)
def test_macenko_recovers_the_reference_staining(tile):
    assert np.abs(normalised("macenko", tile) - stained(VECTORS, 1)).mean() < 5


def test_reinhard_gives_two_stainings_the_same_moments_in_lab():
    moments = []
    for tile in STAININGS:
        tissue = -np.log((tile + 1.0) / GLASS).mean(axis=2) > 0.15
        long, medium, short = np.log((normalised("reinhard", tile)[tissue] + 1) @ RGB_TO_LMS.T).T
        lab = np.stack(
            [(long + medium + short) / 3**0.5, (long + medium - 2 * short) / 6**0.5, (long - medium) / 2**0.5]
        )
        moments.append([lab.mean(axis=1), lab.std(axis=1)])
    np.testing.assert_allclose(*moments, atol=0.005)


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
@pytest.mark.parametrize("level", [0, 128, 240, 255])
def test_normalisation_is_safe_on_blank_tiles(method, level):
    blank = np.full((64, 64, 3), level, np.uint8)
    for fitted_on in (blank, stained(VECTORS, 0.8)):
        result = STAINS[method]().fit(fitted_on.reshape(-1, 3))(as_batch(blank))
        assert ((result >= 0) & (result <= 255)).all()
    assert level < 240 or result.min() > 190

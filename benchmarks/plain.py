"""The plain way to do each step, as CLAM, TRIDENT and the papers' code do it. Every ratio is against these.

As a script: plain.py ENCODER SLIDE COORDS.h5 OUT.npy runs the plain loop from a slide to features.
"""

import io
import os
import sys

import h5py
import numpy as np
import openslide
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

TO_INPUT = [
    transforms.ToTensor(),
    transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
]
AUGMENT = transforms.Compose(
    [
        transforms.ColorJitter(brightness=0.2, contrast=0.2),
        transforms.RandomRotation(180),
        transforms.RandomResizedCrop(224, scale=(0.7, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.RandomVerticalFlip(),
        *TO_INPUT,
    ]
)


def level_and_side(downsamples, footprint, size):
    """The coarsest stored level that is no coarser than the tile, and the tile's side there."""
    level = max(number for number, factor in enumerate(downsamples) if factor <= footprint / size * 1.01)
    return level, round(footprint / downsamples[level])


def loading(workers):
    """A DataLoader's options. Its workers are forked, which spares them the imports."""
    return {"num_workers": workers, "pin_memory": True, "multiprocessing_context": "fork"} if workers else {}


def batches(path, coords, footprint, size=256, workers=0, resize=None):
    prepare = transforms.Compose([resize or transforms.Resize(size), *TO_INPUT])
    with openslide.OpenSlide(path) as slide:
        level, side = level_and_side(slide.level_downsamples, footprint, size)

        def read(corners):
            return torch.stack([prepare(slide.read_region(xy, level, (side, side)).convert("RGB")) for xy in corners])

        yield from DataLoader(coords.tolist(), 64, collate_fn=read, **loading(workers))


def resnet50_trunc():
    model = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=0)
    model.layer4 = torch.nn.Identity()
    return model.eval()


def dinov2_small():
    return timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()


ENCODERS = {
    "resnet50_trunc": (resnet50_trunc, None),
    "dinov2_small": (dinov2_small, transforms.Resize(224, transforms.InterpolationMode.BICUBIC)),
}


def corrupt(tile):
    from skimage.color import hsv2rgb, rgb2hsv

    Image.fromarray(tile).save(data := io.BytesIO(), "JPEG", quality=18)
    hsv = rgb2hsv(np.asarray(Image.open(data)) / 255)
    hsv[..., 2] = np.minimum(hsv[..., 2] + 0.1, 1)
    hsv = rgb2hsv((hsv2rgb(hsv) * 255).astype(np.uint8) / 255)
    hsv[..., 0] = (hsv[..., 0] + 0.04) % 1
    return (hsv2rgb(hsv) * 255).astype(np.uint8)


@torch.inference_mode()
def encode(network, resize, path, coords, footprint, half=False):
    """On a GPU, the loader gets every core."""
    device = next(network.parameters()).device
    workers = len(os.sched_getaffinity(0)) if device.type == "cuda" else 0
    with torch.autocast(device.type, enabled=half):
        loader = batches(path, coords, footprint, workers=workers, resize=resize)
        return torch.cat([network(batch.to(device, non_blocking=True)) for batch in loader]).float().cpu()


if __name__ == "__main__":
    name, slide_path, ours, target = sys.argv[1:]
    build, to_size = ENCODERS[name]
    with h5py.File(ours) as file:
        places = file["coords"][:], file["coords"].attrs["patch_size_level0"]
    np.save(target, encode(build(), to_size, slide_path, *places).numpy())

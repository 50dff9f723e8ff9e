"""throughput.py SLIDE... gives tiles a second from slide to features on a GPU, once each side has started."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import plain
import timm
import torch
from safetensors.torch import save_file
from timing import seconds

import slidebag
from slidebag.devices import lease


def vit_large():
    """UNI's architecture, with random weights."""
    return timm.create_model("vit_large_patch16_224", init_values=1e-5, num_classes=0).eval()


@torch.inference_mode()
@torch.autocast("cuda")
def model_alone(network, side):
    """The limit for an eager model: its rate on tiles that are already on the GPU."""
    batch = torch.randn(256, 3, side, side, device="cuda").contiguous(memory_format=torch.channels_last)
    return 8 * len(batch) / seconds(lambda: sum(network(batch).sum() for _ in range(8)).item(), 2)


def compare(name, network, resize, slides, **settings):
    ours = slidebag.load_encoder(name, **settings)
    network = network.to("cuda", memory_format=torch.channels_last)
    print(f"{name}: the model alone {model_alone(network, 224 if resize else 256):,.0f}")
    for path in slides:
        found = ours.encode(path)
        count, taken = len(found.features), seconds(partial(ours.encode, path), 2)
        theirs = seconds(partial(plain.encode, network, resize, path, found.grid.coords, found.grid.footprint, True), 1)
        print(f"    {Path(path).name}: {count / taken:,.0f} against {count / theirs:,.0f}, {theirs / taken:.2f}x")
    if not settings:  # random weights say nothing about rounding
        exact = slidebag.load_encoder(name, precision="fp32")
        cosines = torch.cosine_similarity(*(torch.from_numpy(each.features) for each in (exact.encode(path), found)))
        rate = count / seconds(partial(exact.encode, path), 1)
        print(f"    the last, of {count:,} tiles, in fp32: {rate:,.0f}; least cosine to those {cosines.min():.6f}")


if __name__ == "__main__":
    with lease(None, False), tempfile.NamedTemporaryFile(suffix=".safetensors") as file:
        for encoder, (build, to_size) in plain.ENCODERS.items():
            compare(encoder, build(), to_size, sys.argv[1:])
        save_file((large := vit_large()).state_dict(), file.name)
        compare("uni", large, plain.transforms.Resize(224), sys.argv[1:], weights=file.name)

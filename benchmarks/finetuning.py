"""The stage-2 benchmarks, each in a process of its own so that its peak memory is its own."""

import sys

import numpy as np
import plain
import torch
from aggregators import epoch_of
from PIL import Image
from timing import seconds
from torch.utils.data import DataLoader

import slidebag
from slidebag.concurrency import allocated_cores
from slidebag.config.experiments import Stage
from slidebag.devices import lease
from slidebag.features.encoder import TileEncoder
from slidebag.features.weights import fetch_weights
from slidebag.methods.base import METHODS
from slidebag.methods.vib.end_to_end import EndToEnd, activation_budget
from slidebag.store.specs import Weights

RNG = np.random.default_rng(0)
CPU = torch.device("cpu")
ON_GPU = torch.cuda.is_available()
EPOCH = (16, 512) if ON_GPU else (2, 64)  # slides, and tiles of each


def clam():
    return slidebag.build_aggregator("clam_sb", 1024, 2, instance_weight=0)


def stage_2(arrays, device):
    encoder = TileEncoder(*fetch_weights(Weights(name="resnet50_trunc"), None)).unfreeze(1).optimized(device)
    model = EndToEnd(encoder, clam().to(device), 1e-5, activation_budget(device))
    return epoch_of(model, Stage(METHODS["finetune"], {}).training, arrays, CPU)


def pixel_bags(slides, tiles):
    return [RNG.integers(0, 256, (tiles, 224, 224, 3), np.uint8) for _ in range(slides)]


def finetuning(device):
    print(seconds(stage_2(pixel_bags(*EPOCH), device), 2))


def large_step(device):
    loss = stage_2(pixel_bags(1, 2048), device)()
    on_gpu = f", with {torch.cuda.max_memory_allocated() / 1e9:.2f} GB on the GPU" if device.type == "cuda" else ""
    print(f"The loss is {loss:.3f}{on_gpu}.")


def plain_finetuning():
    """On a GPU, it computes in bfloat16 and augments on every core."""
    arrays, device = np.concatenate(pixel_bags(*EPOCH)), "cuda" if ON_GPU else "cpu"
    encoder = plain.resnet50_trunc().requires_grad_(False).to(device)
    head = clam().to(device)
    optimizer = torch.optim.AdamW([*encoder.layer3.requires_grad_().parameters(), *head.parameters()], 1e-5)

    def augmented(tiles):
        return torch.stack([plain.AUGMENT(Image.fromarray(tile)) for tile in tiles])

    workers = plain.loading(allocated_cores()) | {"persistent_workers": True} if ON_GPU else {}
    loader = DataLoader(arrays, EPOCH[1], collate_fn=augmented, **workers)

    def theirs():
        for number, images in enumerate(loader):
            with torch.autocast(device, torch.bfloat16, enabled=ON_GPU):
                features = encoder(images.to(device, non_blocking=True))
            loss = head.objective.loss(head(features.float()).logits, torch.tensor(number % 2, device=device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

    print(seconds(theirs, 2))


if __name__ == "__main__":
    if sys.argv[1] == "plain_finetuning":  # without slidebag's settings for the process
        plain_finetuning()
    else:
        with lease(None, ON_GPU) as leased:
            {"finetuning": finetuning, "large_step": large_step}[sys.argv[1]](leased)

"""The training benchmarks, each in a process of its own so that its peak memory is its own."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import plain
import torch
from measure import seconds
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from slidebag.devices import lease
from slidebag.features.encoder import Encoder
from slidebag.features.weights import fetch_weights
from slidebag.mil.bags import Bags
from slidebag.mil.optimizers import build_optimizer
from slidebag.mil.registry import AGGREGATORS, build_aggregator
from slidebag.mil.training import train_epoch
from slidebag.models.assembly import activation_budget
from slidebag.plan.recipes import head_and_training
from slidebag.plan.specs import Weights
from slidebag.vib.end_to_end import EndToEnd

RNG = np.random.default_rng(0)
CPU = torch.device("cpu")


def epoch_of(model, training, arrays, device):
    optimizer, bags = build_optimizer(model.parameter_groups(), training), Bags(arrays.__getitem__, device, 1 << 40)
    return lambda: train_epoch(model, optimizer, bags, [(number, number % 2) for number in range(len(arrays))])


def aggregators(device):
    """Against the same model with each bag loaded from a .pt file and a default Adam, and against the arithmetic."""
    square = torch.rand(3072, 3072, device=device)
    limit = 2 * 3072**3 / seconds(lambda: (square @ square)[0, 0].item())
    arrays = [RNG.random((3750, 1024), np.float32) for _ in range(4)]
    with tempfile.TemporaryDirectory() as folder:
        for number, array in enumerate(arrays):
            torch.save(torch.from_numpy(array), Path(folder, f"{number}.pt"))
        for name in AGGREGATORS:
            compare_aggregator(name, arrays, sorted(Path(folder).iterdir()), limit, device)


def compare_aggregator(name, arrays, files, limit, device):
    head, training = head_and_training("baseline", {"aggregator": name})
    model = build_aggregator(head, 1024, 2).to(device)
    ours, optimizer = epoch_of(model, training, arrays, device), torch.optim.Adam(model.parameters(), 1e-4)

    def theirs():
        for number, file in enumerate(files):
            label = torch.tensor(number % 2, device=device)
            output = model(torch.load(file).to(device), label)
            loss = sum(output.losses.values(), model.criterion(output.logits, label))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

    with FlopCounterMode(display=False) as counter:
        ours()
    taken = seconds(ours, 2)
    # torch counts a depthwise convolution's gradient as a dense one's, so only matrix products are counted.
    share = sum(count for op, count in counter.get_flop_counts()["Global"].items() if "mm" in str(op)) / limit / taken
    print(f"{name}: {4 * 3750 / taken:,.0f} tiles/s, {seconds(theirs, 2) / taken:.1f}x, {share:.0%} of the limit")


def stage_2(arrays, device):
    head, training = head_and_training("finetune", {})
    encoder = Encoder(*fetch_weights(Weights(name="resnet50_trunc"), None)).unfreeze(1).optimized(device)
    model = EndToEnd(encoder, build_aggregator(head, 1024, 2).to(device), 1e-5, activation_budget(device))
    return epoch_of(model, training, arrays, CPU)


def pixel_bags(slides, tiles):
    return [RNG.integers(0, 256, (tiles, 224, 224, 3), np.uint8) for _ in range(slides)]


def finetuning(device):
    print(seconds(stage_2(pixel_bags(2, 64), device), 2))


def large_step(device):
    loss = stage_2(pixel_bags(1, 2048), device)()
    on_gpu = f", with {torch.cuda.max_memory_allocated() / 1e9:.2f} GB on the GPU" if device.type == "cuda" else ""
    print(f"The loss is {loss:.3f}{on_gpu}.")


def plain_finetuning():
    arrays, device = pixel_bags(2, 64), "cuda" if torch.cuda.is_available() else "cpu"
    encoder = plain.resnet50_trunc().requires_grad_(False).to(device)
    head = build_aggregator(head_and_training("finetune", {})[0], 1024, 2).to(device)
    optimizer = torch.optim.AdamW([*encoder.layer3.requires_grad_().parameters(), *head.parameters()], 1e-5)

    def theirs():
        for number, tiles in enumerate(arrays):
            images = torch.stack([plain.AUGMENT(Image.fromarray(tile)) for tile in tiles]).to(device)
            loss = head.criterion(head(encoder(images)).logits, torch.tensor(number % 2, device=device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()

    print(seconds(theirs, 2))


if __name__ == "__main__":
    if sys.argv[1] == "plain_finetuning":  # without slidebag's settings for the process
        plain_finetuning()
    else:
        with lease() as leased:
            {"aggregators": aggregators, "finetuning": finetuning, "large_step": large_step}[sys.argv[1]](leased)

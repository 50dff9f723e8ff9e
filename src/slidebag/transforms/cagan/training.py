"""Training CAGAN: supervised on tiles of the target staining, and by consistency and colour histograms on the rest."""

import logging
from math import ceil, cos, pi
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slidebag.colour import grey
from slidebag.errors import SlidebagError
from slidebag.files import load_progress, save_progress
from slidebag.position import at
from slidebag.transforms.augmentations.batched import between
from slidebag.transforms.augmentations.look import restain
from slidebag.transforms.cagan.networks import Generator, discriminator

log = logging.getLogger(__name__)

BATCH, CONTENT_BATCH = 9, 1  # VGG-16 would otherwise take most of a step
RATES = 1e-4, 3e-4  # the generator's and the discriminator's
REAL = 0.8
SAVE_EVERY = 200
BINS, HISTOGRAM_SIDE = 64, 32


def domains(slides: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The target's tiles and the source's. The target is the third of the slides that are most alike in colour."""
    colours = torch.stack([tiles.float().mean((0, 1, 2)) for tiles in slides])
    nearest = torch.cdist(colours, colours).sort(stable=True)
    count = ceil(len(slides) / 3)
    order = nearest.indices[nearest.values[:, :count].sum(1).argmin()].tolist()
    return torch.cat([slides[n] for n in order[:count]]), torch.cat([slides[n] for n in order[count:]])


def histograms(images: Tensor) -> Tensor:
    """(B, 3, 64, 64) RGB-uv histograms (Afifi et al., CVPR 2021) of images from 0 to 1, each summing to one.

    For each channel, u and v are the logs of its ratios to the other two. A pixel counts by its brightness, in every
    bin by the kernel 1 / (1 + (distance / 0.02)²).
    """
    step = ceil(images.shape[-1] / HISTOGRAM_SIDE)
    pixels = images[..., ::step, ::step].flatten(2) + 1e-6
    logs, centres = pixels.log(), torch.linspace(-3, 3, BINS, device=images.device)
    u, v = (1 / (1 + (((logs - logs.roll(shift, 1))[..., None] - centres) / 0.02) ** 2) for shift in (1, 2))
    counts = (u * pixels.norm(dim=1)[:, None, :, None]).mT @ v
    return counts / counts.sum((1, 2, 3), keepdim=True)


def hellinger(first: Tensor, second: Tensor) -> Tensor:
    """Between two batches of histograms, taken whole and divided by their size."""
    return (first.sqrt() - second.sqrt()).norm() / (2**0.5 * len(first))


class Contest:
    """With t a target tile, s a source tile, and G₁ and G₂ the decoders, the generator's loss is

    Σ_k [adversarial(G_k(t), G_k(s)) + 10 |G_k(t) − t| + content (VGG(G_k(t)) − VGG(t))² + Hellinger(G_k(s), t)]
    + 10 |G₁(s) − G₂(s)|
    """

    def __init__(self, width: int, critic: nn.Module | None, content: float, device: torch.device) -> None:
        torch.manual_seed(0)
        self.generator, self.discriminator = Generator(width), discriminator(width)
        self.networks = nn.ModuleList([self.generator, self.discriminator])
        self.networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizers = [torch.optim.Adam(each.parameters(), fused=True) for each in self.networks]
        self.critic, self.content, self.device = critic, content, device

    def train(self, target: Tensor, source: Tensor, steps: int, resume: Path) -> Generator:
        """A step's randomness depends only on its number, so a resumed training equals an unbroken one."""
        parts: dict[str, Any] = {"networks": self.networks}
        parts |= {"generator": self.optimizers[0], "discriminator": self.optimizers[1]}
        saved = load_progress(resume)
        for name, part in parts.items() if saved else ():
            part.load_state_dict(saved[name])
        for step in range(saved.get("steps", 0), steps):
            torch.manual_seed(step)
            for optimizer, rate in zip(self.optimizers, RATES, strict=True):
                optimizer.param_groups[0]["lr"] = rate * (1 + cos(pi * step / steps)) / 2
            tiles = torch.cat([each[torch.randint(len(each), (BATCH,))] for each in (target, source)])
            with at("step", step, steps):
                loss = self._step(tiles.to(self.device).permute(0, 3, 1, 2).contiguous().float())
            if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
                log.info("step %d: the generator's loss is %.3f", step + 1, loss.item())
                if not loss.isfinite():
                    raise SlidebagError("Training the stain normaliser diverged. Try another `stain_width`.")
                save_progress(resume, {name: part.state_dict() for name, part in parts.items()} | {"steps": step + 1})
        return self.generator

    def _step(self, tiles: Tensor) -> Tensor:
        """The first half of `tiles` are the target's. Their grey levels come from a changed staining."""
        factors = between(torch.rand(len(tiles), 5), 0.8, 1.2).to(self.device)
        greys, real = grey(restain(tiles, factors[:, :2], factors[:, 2:])) / 255, tiles[:BATCH] / 255
        fakes = self.generator.coloured(greys)
        self.discriminator.requires_grad_(True)
        judged = self._judged(greys[:BATCH], real, REAL)
        self._descend(1, sum((self._judged(greys[:BATCH], fake[:BATCH].detach(), 0) for fake in fakes), judged))
        self.discriminator.requires_grad_(False)
        loss, colours = 10 * F.l1_loss(*fakes[:, BATCH:]), histograms(real)
        for fake in fakes:
            loss = loss + self._judged(greys, fake, REAL) + 10 * F.l1_loss(fake[:BATCH], real)
            loss = loss + hellinger(histograms(fake[BATCH:]), colours)
        if self.critic:
            shown = torch.cat([real[:CONTENT_BATCH], *fakes[:, :CONTENT_BATCH]])
            wanted, *found = self.critic(255 * shown).split(CONTENT_BATCH)
            loss = loss + self.content * sum(F.mse_loss(each, wanted) for each in found)
        self._descend(0, loss)
        return loss.detach()

    def _judged(self, greys: Tensor, images: Tensor, truth: float) -> Tensor:
        logits = self.discriminator(torch.cat([greys, images], 1))
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, truth))

    def _descend(self, number: int, loss: Tensor) -> None:
        loss.backward()
        self.optimizers[number].step()
        self.optimizers[number].zero_grad()

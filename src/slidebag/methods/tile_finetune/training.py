"""Training an encoder and a tile classifier on the chosen tiles. Each epoch is a round, with labels guessed anew."""

from math import ceil, log
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from slidebag.concurrency import read_ahead
from slidebag.methods.tile_finetune.classifier import TileClassifier
from slidebag.methods.tile_finetune.evidence import Beliefs, excess_of
from slidebag.methods.tile_finetune.pool import Chosen
from slidebag.methods.vib.end_to_end import EndToEnd
from slidebag.mil.optimizers import lr_factors, scale_rates
from slidebag.mil.training import History, run_epochs
from slidebag.store.specs import Training

BATCH = 32
POSITIVES = 0.35  # their share of the tiles drawn
DRAWN_ODDS = log(POSITIVES / (1 - POSITIVES))
SMOOTHING, WARM_UP = 0.05, 0.15


class TileTrainer:
    """An epoch draws as many tiles as were chosen. The loss is each class's binary cross-entropy."""

    def __init__(self, model: EndToEnd, train: list[Chosen], val: list[Chosen], training: Training) -> None:
        assert isinstance(model.aggregator, TileClassifier)
        self.model, self.head, self.train, self.val, self.training = model, model.aggregator, train, val, training
        self.tiles = [(slide, row) for slide in train for row in range(len(slide.evidence))]
        self.steps = ceil(len(self.tiles) / BATCH)
        self.factors = lr_factors(training.but(epochs=self.steps * training.epochs))

    def fit(self, probe: nn.Linear, seed: int, resume: Path | None) -> History:
        """The classifier starts as the probe, so that the encoder's first gradients already mean something."""
        self.head.classifier.linear.load_state_dict({"weight": probe.weight, "bias": probe.bias + DRAWN_ODDS})
        return run_epochs(self.model, self._epoch, self._calibrated_loss, self.training, seed, resume)

    def beliefs(self, epoch: int) -> Beliefs:
        """After the first round, the evidence is the mean of the probe's and the fine-tuned classifier's."""
        possible = torch.tensor([slide.label for slide, _ in self.tiles])[:, None] == torch.tensor(self.head.marked)
        if outlined := [slide.lesion for slide in self.train if slide.lesion is not None]:
            return Beliefs.certain(torch.cat(outlined)[:, None] & possible)
        evidence = torch.cat([slide.evidence for slide in self.train])
        sizes = torch.tensor([len(slide.evidence) for slide in self.train])
        excess = excess_of(torch.stack([slide.median for slide in self.train])).repeat_interleave(sizes, 0)
        if not epoch:
            return Beliefs.from_evidence(evidence, excess, possible)
        doubtful = [slide for slide in self.train if slide.label in self.head.marked]
        tuned = torch.cat([scores[self.head.marked].T for _, scores in self._scored(doubtful)]) - DRAWN_ODDS
        evidence[possible.any(1)] = (evidence[possible.any(1)] + tuned.cpu()) / 2
        return Beliefs.from_evidence(evidence, excess / 2, possible)

    def _epoch(self, optimizer: Optimizer, epoch: int, _: np.random.Generator) -> float:
        drawn, device = rebalanced(self.beliefs(epoch), self.training.balanced), self.model.encoder.device
        batches = torch.multinomial(drawn.weights.sum(1), self.steps * BATCH, replacement=True).split(BATCH)
        targets = (drawn.targets * (1 - SMOOTHING) + SMOOTHING / 2).to(device)
        weights = F.normalize(drawn.weights, p=1, dim=1, eps=1e-30).to(device)
        total = torch.zeros((), device=device)
        self.model.train()
        pixels = read_ahead(self._pixels, batches, workers=2)
        for step, (rows, tiles) in enumerate(zip(batches, pixels, strict=True), start=epoch * self.steps):
            scale_rates(optimizer, self.factors[step] * min(1, (step + 1) / (WARM_UP * len(self.factors))))
            logits = self.model(tiles).scores[self.head.marked].T
            loss = F.binary_cross_entropy_with_logits(logits, targets[rows], weights[rows], reduction="sum") / BATCH
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.detach()
        return total.item() / self.steps

    def _pixels(self, rows: Tensor) -> Tensor:
        return torch.cat([slide.pixels(row) for slide, row in map(self.tiles.__getitem__, rows.tolist())])

    @torch.no_grad()
    def _scored(self, slides: list[Chosen]) -> list[tuple[Tensor, Tensor]]:
        """Each slide's (C,) logits and (C, P) tile scores."""
        found = map(self.model.eval(), read_ahead(Chosen.pixels, slides, workers=2))
        return [(each.logits, each.scores) for each in found]

    def _calibrated_loss(self) -> float:
        """Fit the verdict's scale and shift on the validation slides, held near 1 and 0 as if by one more slide."""
        self.head.scale.fill_(1)
        self.head.shift.zero_()
        pooled = torch.stack([logits for logits, _ in self._scored(self.val)]).cpu()
        labels = torch.tensor([slide.label for slide in self.val])
        fitted = torch.zeros(1 + pooled.shape[1], requires_grad=True)  # the scale's log, and the shifts
        optimizer = torch.optim.LBFGS([fitted], line_search_fn="strong_wolfe")

        def misfit() -> Tensor:
            logits, loss = fitted[0].exp() * pooled + fitted[1:], self.head.objective.loss
            return torch.stack([loss(logits[labels == n], n) * (labels == n).sum() for n in labels.unique()]).sum()

        def penalised() -> Tensor:
            optimizer.zero_grad()
            total = (misfit() + fitted.square().sum() / 2) / len(labels)
            total.backward()
            return total

        if pooled.isfinite().all():
            optimizer.step(penalised)
        self.head.scale.copy_(fitted.detach()[0].exp())
        self.head.shift.copy_(fitted.detach()[1:])
        return misfit().item() / len(labels)


def rebalanced(beliefs: Beliefs, alike: bool) -> Beliefs:
    """How often to draw each tile as a positive and as a negative of each class. Squaring favours the surer ones."""
    present, absent = beliefs.present.square(), beliefs.absent.square()
    classes = torch.ones(present.shape[1]) if alike else present.sum(0)
    shares = (F.normalize(side, p=1, dim=0, eps=1e-30) * classes / classes.sum() for side in (present, absent))
    return Beliefs(POSITIVES * next(shares), (1 - POSITIVES) * next(shares))

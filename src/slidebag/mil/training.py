"""The one training loop: epochs of steps, and the checkpoint with the lowest validation loss."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import ceil, inf, isfinite
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from slidebag.devices import repeatable_attention
from slidebag.files import load_progress, save_progress
from slidebag.mil.bags import Bags
from slidebag.mil.contract import Aggregate, BagModel
from slidebag.mil.optimizers import averaged, build_optimizer, lr_factors, scale_rates, update_average
from slidebag.position import at
from slidebag.store.specs import Training

log = logging.getLogger(__name__)

Labelled = Sequence[tuple[Hashable, Any]]  # the names of bags, with their labels as the objective takes them
EARLIEST_STOP = 0.7  # of the epochs: the VIB paper's patience counts only past epoch 20 of 30


@dataclass
class History:
    train_loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)
    best_epoch: int = 0
    diverged: bool = False


def learned(model: BagModel) -> dict[str, Tensor]:
    """A copy of what training can change: trainable parameters, and the aggregator's buffers too."""
    own = "" if model is model.aggregator else "aggregator."
    state = model.state_dict(keep_vars=True).items()
    return {name: value.detach().cpu().clone() for name, value in state if value.requires_grad or name.startswith(own)}


def restore(model: BagModel, state: dict[str, Tensor]) -> None:
    """Load what `learned` returned. It must cover exactly that."""
    changing = learned(model).keys()
    model.load_state_dict({name: value for name, value in model.state_dict().items() if name not in changing} | state)


def fit(
    model: BagModel,
    bags: Bags,
    train: Labelled,
    val: Labelled,
    training: Training,
    seed: int,
    resume: Path | None = None,
) -> History:
    """Train `model` on bags."""

    def epoch(optimizer: Optimizer, number: int, rng: np.random.Generator) -> float:
        per_step = training.slides_per_step or 1
        steps = ceil(len(train) / per_step)
        with ExitStack() as hooks:
            if training.warm_up and not number:
                done = count(1)
                rise = optimizer.register_step_pre_hook(lambda *_: scale_rates(optimizer, next(done) / steps))
                hooks.enter_context(rise)
            if training.averaged:  # over about an epoch
                hooks.enter_context(optimizer.register_step_post_hook(lambda *_: update_average(optimizer, 1 / steps)))
            return train_epoch(model, optimizer, bags, _epoch_order(train, training.balanced, rng), per_step)

    return run_epochs(model, epoch, partial(_validation_loss, model, bags, val), training, seed, resume)


def run_epochs(
    model: BagModel,
    train: Callable[[Optimizer, int, np.random.Generator], float],
    validate: Callable[[], float],
    training: Training,
    seed: int,
    resume: Path | None,
) -> History:
    """Leave `model` at its best checkpoint. With `resume`, every epoch is saved there and reused.

    Each epoch's randomness depends only on the seed and the epoch's number, so a resumed run equals an unbroken one.
    """
    optimizer = build_optimizer(_parameter_groups(model, training), training)
    history, best, factors = History(), learned(model), lr_factors(training)
    if saved := load_progress(resume):
        restore(model, saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        history, best = History(**saved["history"]), saved["best"]
    while not _finished(history, training):
        epoch = len(history.val_loss)
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)))
        scale_rates(optimizer, factors[epoch])
        with at("epoch", epoch, training.epochs), repeatable_attention(next(model.parameters()).device):
            train_loss = train(optimizer, epoch, rng)
        with at("epoch", epoch, training.epochs), averaged(optimizer):
            val_loss = validate() if isfinite(train_loss) else inf
            if val_loss < min(history.val_loss, default=inf):
                history.best_epoch, best = epoch, learned(model)
        log.info("epoch %d: training loss %.4f, validation loss %.4f", epoch + 1, train_loss, val_loss)
        if not isfinite(val_loss):
            history.diverged = True
            break
        history.train_loss.append(train_loss)
        history.val_loss.append(val_loss)
        if resume:
            state = {"model": learned(model), "optimizer": optimizer.state_dict(), "history": vars(history)}
            save_progress(resume, state | {"best": best})
    restore(model, best)
    return history


def train_epoch(model: BagModel, optimizer: Optimizer, bags: Bags, slides: Labelled, per_step: int = 1) -> float:
    """The mean loss. It is read back once, at the end, so that a GPU never waits for a step."""
    model.train()
    aggregator = model.aggregator
    labels = _labels(model, slides)
    total = torch.zeros((), device=labels.device)
    for done, (bag, label) in enumerate(zip(bags.stream(name for name, _ in slides), labels, strict=True), start=1):
        loss = aggregator.loss(bag.through(model, label), label)
        (loss / per_step if per_step > 1 else loss).backward()
        total += loss.detach()
        if done % per_step == 0 or done == len(slides):
            aggregator.clip_gradients()
            optimizer.step()
            optimizer.zero_grad()
    return total.item() / len(slides)


@torch.no_grad()
def evaluate(model: BagModel, bags: Bags, names: Iterable[Hashable]) -> Iterator[Aggregate]:
    model.eval()
    for bag in bags.stream(names):
        yield bag.through(model)


def _parameter_groups(model: BagModel, training: Training) -> list[dict]:
    groups = model.parameter_groups()
    if not training.classifier_rate:
        return groups
    last = dict.fromkeys(model.aggregator.classifier.linear.parameters())
    others = [group | {"params": [each for each in group["params"] if each not in last]} for group in groups]
    return [*others, {"params": list(last), "lr": training.classifier_rate * training.lr}]


def _validation_loss(model: BagModel, bags: Bags, val: Labelled) -> float:
    pairs = zip(evaluate(model, bags, (name for name, _ in val)), _labels(model, val), strict=True)
    return torch.stack([model.aggregator.objective.loss(found.logits, label) for found, label in pairs]).mean().item()


def _labels(model: BagModel, slides: Labelled) -> Tensor:
    return torch.tensor([label for _, label in slides], device=next(model.parameters()).device)


def _epoch_order(slides: Labelled, balanced: bool, rng: np.random.Generator) -> Labelled:
    """Every slide once, or as many sampled with replacement in which every class is equally likely."""
    if not balanced:
        return [slides[index] for index in rng.permutation(len(slides))]
    labels = np.array([label for _, label in slides])
    weights = 1 / np.bincount(labels)[labels]
    return [slides[index] for index in rng.choice(len(slides), len(slides), p=weights / weights.sum())]


def _finished(history: History, training: Training) -> bool:
    done = len(history.val_loss)
    stalled = training.patience is not None and done - 1 - history.best_epoch >= training.patience
    return done >= training.epochs or (stalled and done - 1 >= round(EARLIEST_STOP * training.epochs))

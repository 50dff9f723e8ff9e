"""The papers' optimisers and learning-rate schedules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler, MultiStepLR

from slidebag.store.specs import Training, milestones

SCHEDULES: dict[str, Callable[[Optimizer, int], LRScheduler]] = {
    "constant": lambda optimizer, epochs: MultiStepLR(optimizer, []),
    "cosine": lambda optimizer, epochs: CosineAnnealingLR(optimizer, epochs, eta_min=0.05),  # 5e-6 of IBMIL's 1e-4
    "halfway": lambda optimizer, epochs: MultiStepLR(optimizer, [ceil(epochs / 2)], 0.2),
    "steps": lambda optimizer, epochs: MultiStepLR(optimizer, milestones(epochs), 0.1),
}


def build_optimizer(groups: list[dict], training: Training) -> Optimizer:
    """A group may bring its own `lr`. Each remembers it as `base_lr`, which the schedule scales."""
    groups = [group | {"base_lr": group.get("lr", training.lr)} for group in groups]
    settings: dict = {"lr": training.lr, "betas": training.betas, "weight_decay": training.weight_decay}
    if training.optimizer == "lookahead_radam":
        optimizer = torch.optim.RAdam(groups, decoupled_weight_decay=True, foreach=True, **settings)
        optimizer.register_step_post_hook(lambda stepped, *_: _look_ahead(stepped))
        return optimizer
    return (torch.optim.AdamW if training.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True, **settings)


def scale_rates(optimizer: Optimizer, factor: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["base_lr"] * factor


@torch.no_grad()
def update_average(optimizer: Optimizer, share: float) -> None:
    """Move each weight's average towards it. Averages lie in the optimiser's state, and so are resumed with it."""
    for weight, state in optimizer.state.items():
        state["average"] = state["average"].lerp_(weight, share) if "average" in state else weight.clone()


@contextmanager
def averaged(optimizer: Optimizer) -> Iterator[None]:
    """Inside, the weights are their averages, if they have any."""
    own = {weight: weight.data for weight, state in optimizer.state.items() if "average" in state}
    for weight in own:
        weight.data = optimizer.state[weight]["average"]
    yield
    for weight, data in own.items():
        weight.data = data


@torch.no_grad()
def _look_ahead(optimizer: Optimizer, every: int = 6, share: float = 0.5) -> None:
    """Lookahead (Zhang et al., NeurIPS 2019): every 6 steps, slow += (fast − slow) / 2, and fast = slow."""
    fast: Tensor
    for fast, state in optimizer.state.items():
        if int(state["step"]) % every == 0:
            if "slow" not in state:
                state["slow"] = fast.clone()
            fast.copy_(state["slow"].lerp_(fast, share))


def lr_factors(training: Training) -> list[float]:
    """The multiple of the base learning rate in each epoch. As a list, it fits every group and a resumed run."""
    unit = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler, factors = SCHEDULES[training.schedule](unit, training.epochs), []
    for _ in range(training.epochs):
        factors.append(unit.param_groups[0]["lr"])
        unit.step()
        scheduler.step()
    return factors

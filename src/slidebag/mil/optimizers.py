"""The papers' optimisers and learning-rate schedules."""

from math import cos, pi

import torch
from torch import Tensor
from torch.optim import Optimizer

from slidebag.plan.specs import Training

COSINE_FLOOR = 0.05  # 5e-6 of IBMIL's 1e-4


def build_optimizer(groups: list[dict], training: Training) -> Optimizer:
    """A group may bring its own `lr`. Each remembers it as `base_lr`, which the schedule scales."""
    groups = [group | {"base_lr": group.get("lr", training.lr)} for group in groups]
    settings: dict = {"lr": training.lr, "betas": training.betas, "weight_decay": training.weight_decay}
    if training.optimizer == "lookahead_radam":
        optimizer = torch.optim.RAdam(groups, decoupled_weight_decay=True, foreach=True, **settings)
        optimizer.register_step_post_hook(lambda stepped, *_: _look_ahead(stepped))
        return optimizer
    return (torch.optim.AdamW if training.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True, **settings)


@torch.no_grad()
def _look_ahead(optimizer: Optimizer, every: int = 6, share: float = 0.5) -> None:
    """Lookahead (Zhang et al., NeurIPS 2019): every 6 steps, slow += (fast − slow) / 2, and fast = slow."""
    fast: Tensor
    for fast, state in optimizer.state.items():
        if int(state["step"]) % every == 0:
            if "slow" not in state:
                state["slow"] = fast.clone()
            fast.copy_(state["slow"].lerp_(fast, share))


def lr_factor(training: Training, epoch: int) -> float:
    """The multiple of the base learning rate in a zero-based epoch."""
    progress = epoch / training.epochs
    match training.schedule:
        case "cosine":
            return COSINE_FLOOR + (1 - COSINE_FLOOR) * (1 + cos(pi * progress)) / 2
        case "halfway":
            return 0.2 if progress >= 0.5 else 1.0
        case "steps":
            return 0.1 ** ((epoch >= 15) + (epoch >= 25))
    return 1.0

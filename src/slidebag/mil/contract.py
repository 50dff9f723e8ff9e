"""What every aggregator's network takes and returns. N tiles, D features, C outputs: one for each class, or one."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

ALONE_AT_ONCE = 1024  # tiles


@dataclass
class Aggregate:
    logits: Tensor  # (C,)
    embedding: Tensor  # (R, W): the bag feature, which the classifier takes; R is usually 1
    scores: Tensor  # (C, N): each tile's score for each class, or (N,) if one serves all; training may leave it empty
    losses: dict[str, Tensor] = field(default_factory=dict)  # added to the bag loss, already weighted
    gate: Tensor | None = None  # (N,): stage 1's keep logits

    def __post_init__(self) -> None:
        if self.scores.ndim == 1:
            self.scores = self.scores.expand(self.logits.numel(), -1)


class Objective:
    """A target's loss and link."""

    starts_at_zero = False  # whether a fresh run's classifier does

    def loss(self, logits: Tensor, label: Tensor) -> Tensor:
        """The mean loss of (C,) or (M, C) logits against one label."""
        raise NotImplementedError

    def link(self, logits: Tensor) -> Tensor:
        """(C,) logits -> the prediction."""
        raise NotImplementedError

    def mean(self, logits: Tensor) -> Tensor:
        """(M, C) logits -> the (C,) logits of their mean prediction."""
        raise NotImplementedError

    def lean(self, logits: Tensor) -> Tensor:
        """(M, C) logits -> (M,): how far each leans to the last output."""
        raise NotImplementedError

    def evidence(self, alone: Tensor, logits: Tensor) -> Tensor:
        """(N, C) from 0 to 1, from the logits of each tile `alone` and the bag's (C,). A tile shows a class only if
        its bag does, so their probabilities are multiplied.
        """
        return self.link(alone) * self.link(logits)

    def examples(self, outputs: int) -> list[Any]:
        """Two different labels, to try a network with."""
        return [0, outputs - 1]


class OneOutput(Objective):
    """Of a quantity, which has no classes.

    A run starts from the same answer for every bag. A weak signal would not outgrow a random start before it overfits.
    """

    starts_at_zero = True

    def mean(self, logits: Tensor) -> Tensor:
        return logits.mean(0)

    def lean(self, logits: Tensor) -> Tensor:
        return logits[:, 0]

    def evidence(self, alone: Tensor, logits: Tensor) -> Tensor:
        """0.5 is the training bags' average."""
        return alone.double().sigmoid()


class BagModel(nn.Module):
    """All that the training loop sees: `forward(bag, label=None)` gives an Aggregate.

    `label` is given only in training, for extra loss terms. An aggregator that asks for them also gets `coords`.
    """

    aggregator: Network

    def parameter_groups(self) -> list[dict]:
        return [{"params": list(self.parameters())}]


class Classifier(nn.Module):
    """(R, W) bag embedding -> (C,) logits. IBMIL replaces this module and nothing else."""

    def __init__(self, width: int, outputs: int, rows: int = 1) -> None:
        super().__init__()
        self.width, self.outputs, self.rows = width, outputs, rows
        self.linear = nn.Linear(rows * width, outputs)

    def forward(self, embedding: Tensor) -> Tensor:
        return self.linear(embedding.flatten())


class Network(BagModel):
    """(N, D) bag -> Aggregate, for any N >= 1, and repeatably in evaluation mode."""

    classifier: Classifier
    objective: Objective  # set once it is built, as is the next
    needs_coords: bool
    bag_weight = 1.0  # of the bag loss, beside `Aggregate.losses`
    dictionary_dropout = 0.0  # on the keys of IBMIL's intervention

    @property
    def aggregator(self) -> Network:  # type: ignore[override]
        return self

    def loss(self, aggregate: Aggregate, label: Tensor) -> Tensor:
        return sum(aggregate.losses.values(), self.bag_weight * self.objective.loss(aggregate.logits, label))

    def alone(self, tiles: Tensor) -> Tensor:
        """(N, D) -> (N, C): the logits of each tile as a bag of its own, in evaluation mode."""
        place = {"coords": tiles.new_zeros(1, 2)} if self.needs_coords else {}

        def logits(tile: Tensor) -> Tensor:
            return self(tile[None], None, **place).logits

        try:
            with warnings.catch_warnings(action="ignore"):  # that some operation is not batched
                return torch.vmap(logits, randomness="same", chunk_size=ALONE_AT_ONCE)(tiles)
        except RuntimeError:  # a plug-in may branch on its input, which cannot be batched
            return torch.stack([logits(tile) for tile in tiles])

    def clip_gradients(self) -> None:
        """Called between the backward pass and the optimiser's step."""

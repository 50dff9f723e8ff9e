"""What every aggregator takes and returns. N tiles, D features, C classes."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slidebag.plan.specs import Head


@dataclass
class Output:
    logits: Tensor  # (C,)
    embedding: Tensor  # (R, W): the bag feature; R is 1, but C for DSMIL
    scores: Tensor  # (N,) attention, or (C, N) where a tile's score depends on the class; training may leave it empty
    losses: dict[str, Tensor] = field(default_factory=dict)  # added to the bag loss, already weighted
    gate: Tensor | None = None  # (N,): stage 1's keep logits


class BagModel(nn.Module):
    """All that the training loop sees. `label` is given only in training, for the extra loss terms."""

    aggregator: "Aggregator"

    def forward(self, bag: Tensor, label: Tensor | None = None) -> Output:
        raise NotImplementedError

    def parameter_groups(self) -> list[dict]:
        return [{"params": list(self.parameters())}]


class Classifier(nn.Module):
    """(R, W) bag embedding -> (C,) logits. IBMIL replaces this module and nothing else."""

    def __init__(self, rows: int, width: int, classes: int) -> None:
        super().__init__()
        self.rows, self.width = rows, width
        self.linear = nn.Linear(rows * width, classes)

    def forward(self, embedding: Tensor) -> Tensor:
        return self.linear(embedding.flatten())


class Aggregator(BagModel):
    """(N, D) bag -> Output, for any N >= 1, and repeatably in evaluation mode."""

    classifier: Classifier
    bag_weight = 1.0  # of the bag loss, beside `Output.losses`

    def __init__(self, head: Head, classes: int) -> None:
        super().__init__()
        self.head, self.classes = head, classes

    @property
    def aggregator(self) -> "Aggregator":  # type: ignore[override]
        return self

    def criterion(self, logits: Tensor, label: Tensor) -> Tensor:
        """The mean loss of (C,) or (M, C) logits against one label."""
        logits = logits.reshape(-1, self.classes)
        if self.head.loss == "ce":
            return F.cross_entropy(logits, label.expand(len(logits)))
        target = (torch.arange(self.classes, device=logits.device) == label).to(logits.dtype)
        return F.binary_cross_entropy_with_logits(logits, target.expand_as(logits))

    def probabilities(self, logits: Tensor) -> Tensor:
        """Sums to 1: independent sigmoids are divided by their sum. In float64, so confident slides do not tie."""
        logits = logits.double()
        return (logits if self.head.loss == "ce" else F.logsigmoid(logits)).softmax(-1)

    def clip_gradients(self) -> None:
        """Called between the backward pass and the optimiser's step."""


def required(size: int | None) -> int:
    """A size that this aggregator's recipe always sets."""
    assert size is not None
    return size

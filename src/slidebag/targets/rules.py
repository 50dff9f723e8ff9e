"""What turns a trained model's output into a call. It is fitted on stored predictions, so it retrains nothing."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from slidebag.errors import unknown
from slidebag.records import Strict

PLAIN, LEVELLED = ("argmax", "youden"), ("threshold", "sensitivity")


def _decision(value: Any) -> str:
    """`{sensitivity: 0.9}` becomes `sensitivity 0.9`, which is how tables show it."""
    words = [part for pair in value.items() for part in pair] if isinstance(value, dict) else str(value).split()
    name, *levels = map(str, words or [""])
    if name not in (*PLAIN, *LEVELLED):
        raise ValueError(unknown("name", name, [*PLAIN, *LEVELLED]))
    if name in PLAIN and not levels:
        return name
    try:
        (level,) = map(float, levels)
    except ValueError:
        level = 0
    if name in PLAIN or not 0 < level <= 1:
        raise ValueError("give argmax, youden, or one level from 0 to 1, as in {threshold: 0.3} or {sensitivity: 0.9}.")
    return f"{name} {level}"


Decision = Annotated[str, BeforeValidator(_decision)]


class Policy(Strict):
    """What an experiment asks for."""

    decision: Decision = PLAIN[0]
    calibrate: bool = False

    @property
    def aim(self) -> str:
        return self.decision.split()[0]

    @property
    def level(self) -> float:
        return float(self.decision.split()[1])


class Rule(Strict):
    """What was fitted. On a target's own scale, predictions are multiplied by `scale`, and `shift` is added."""

    scale: float = 1.0
    shift: tuple[float, ...] | None = None  # (C,)
    threshold: float | None = None
    output: int = 1  # the class that is called once its probability reaches the threshold

    def threshold_of(self, output: int) -> float | None:
        """For one of two classes."""
        return self.threshold if self.threshold is None or output % 2 == self.output else 1 - self.threshold

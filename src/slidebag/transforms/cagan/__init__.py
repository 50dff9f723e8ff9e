"""The colour-adaptive GAN (Cong et al., Medical Image Analysis 2022), with which IBMIL's supplement normalises."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, NonNegativeFloat, PositiveInt

from slidebag.transforms.base import LearnedStain

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn


class Cagan(LearnedStain):
    name = "cagan"

    stain_width: int = Field(default=64, ge=2, le=128)
    stain_steps: PositiveInt = 10_000
    stain_content: NonNegativeFloat = 0.75  # the weight of the term that needs VGG-16

    @property
    def steps(self) -> int:
        return self.stain_steps

    @property
    def critic(self) -> str | None:
        return "vgg16.tv_in1k" if self.stain_content else None

    def network(self) -> nn.Module:
        from slidebag.transforms.cagan.networks import Generator

        return Generator(self.stain_width)

    def learn(self, slides: list[Tensor], critic: nn.Module | None, device: torch.device, resume: Path) -> nn.Module:
        from slidebag.transforms.cagan.training import Contest, domains

        contest = Contest(self.stain_width, critic, self.stain_content, device)
        return contest.train(*domains(slides), self.steps, resume)

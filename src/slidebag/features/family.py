"""Fine-tuned copies of one encoder, which compute their frozen blocks once between them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from slidebag.features.encoder import TileEncoder, computing_in


class Family(nn.Module):
    """Prepared images -> (B, members × D). It takes its members apart: they no longer run by themselves."""

    def __init__(self, members: Sequence[TileEncoder], device: torch.device) -> None:
        super().__init__()
        lead, *others = self._members = list(members)
        if shared := _shared_modules(lead, others):
            kept: list[Any] = [None]
            lead.network.set_submodule(shared[-1], _Keeping(lead.network.get_submodule(shared[-1]), kept))
            for other in others:
                for name in shared:
                    other.network.set_submodule(name, _Repeating(kept))
        self.members = nn.ModuleList(member.optimized(device) for member in members)
        self.engines: dict[int, Any] = {}  # by tile size, for the next slide
        self.eval()

    @property
    def lead(self) -> TileEncoder:
        return self._members[0]

    def forward(self, prepared: Tensor) -> Tensor:
        return torch.cat([member.pooled(prepared) for member in self._members], 1)

    def encode(self, images: Tensor, number_format: str = "fp32") -> Tensor:
        """From images in 0..255, by torch."""
        parts = map(self.lead.prepared, images.split(self.lead.batch_size(images.shape[-1])))
        return torch.cat([self._in_format(part, number_format) for part in parts])

    def _in_format(self, prepared: Tensor, number_format: str) -> Tensor:
        with computing_in(number_format, self.lead.device):
            return self(prepared).float()


def _shared_modules(lead: TileEncoder, others: list[TileEncoder]) -> list[str]:
    """The start of the encoder's chain, as far as all have the same tensors up to there."""
    chain, theirs = lead.component.chain(lead.network), [other.network.state_dict() for other in others]
    for name, tensor in lead.network.state_dict().items():  # from input to output
        if not all(each[name].data_ptr() == tensor.data_ptr() or torch.equal(each[name], tensor) for each in theirs):
            return chain[: next((number for number, link in enumerate(chain) if name.startswith(f"{link}.")), 0)]
    return []


class _Keeping(nn.Module):
    def __init__(self, module: nn.Module, kept: list[Any]) -> None:
        super().__init__()
        self.module, self.kept = module, kept

    def forward(self, *arguments: Any, **options: Any) -> Any:
        self.kept[0] = self.module(*arguments, **options)
        return self.kept[0]


class _Repeating(nn.Module):
    def __init__(self, kept: list[Any]) -> None:
        super().__init__()
        self.kept = kept

    def forward(self, *_: Any, **__: Any) -> Any:
        return self.kept[0]

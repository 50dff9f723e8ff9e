"""CTransPath (Wang et al., Medical Image Analysis 2022): Swin-T behind a convolutional stem."""

from typing import TYPE_CHECKING, Any

from slidebag.encoders.base import State
from slidebag.encoders.timm_models import TimmEncoder

if TYPE_CHECKING:
    from torch import nn


class CTransPath(TimmEncoder):
    name = "ctranspath"
    timm_name = "swin_tiny_patch4_window7_224"
    hub = "1aurent/swin_tiny_patch4_window7_224.CTransPath"
    parameters, licence = 28, "GPL-3.0, non-commercial"

    def build(self, arguments: dict[str, Any]) -> nn.Module:
        from slidebag.encoders.ctranspath.stem import ConvStem

        return super().build({"embed_layer": ConvStem} | arguments)

    def renamed(self, state: State, network: nn.Module) -> State:
        """The authors' checkpoint has an older timm's names."""
        from timm.models.swin_transformer import checkpoint_filter_fn

        return checkpoint_filter_fn(state, network)

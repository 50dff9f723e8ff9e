"""The papers' ResNets, with torchvision's ImageNet weights."""

from typing import TYPE_CHECKING, Any

from slidebag.encoders.timm_models import TimmEncoder

if TYPE_CHECKING:
    from torch import nn


class ResNet(TimmEncoder):
    def build(self, arguments: dict[str, Any]) -> "nn.Module":
        """With zeros for weights: drawing random ones takes longer than loading the real ones."""
        import timm  # noqa: F401 (importing it on the meta device would leave its constants there)
        import torch

        if arguments:  # which may add layers that compute buffers
            return super().build(arguments)
        with torch.device("meta"):
            network = super().build(arguments)
        zeros = {key: torch.zeros_like(value, device="cpu") for key, value in network.state_dict().items()}
        network.load_state_dict(zeros, assign=True)
        return network


class ResNet18(ResNet):
    name = timm_name = "resnet18"
    hub = "timm/resnet18.tv_in1k"
    is_default = True


class TruncatedResNet50(ResNet):
    name = "resnet50_trunc"
    timm_name = "resnet50"
    hub = "timm/resnet50.tv_in1k"
    without = "layer4"

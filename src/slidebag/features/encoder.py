"""A tile encoder, ready to run: its network, its own normalisation, and its input size."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, Self

import torch
from timm.layers import SelectAdaptivePool2d
from timm.models import resnet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from slidebag.devices import has_bfloat16
from slidebag.encoders.base import Encoder
from slidebag.encoders.timm_models import stored_encoder
from slidebag.errors import SlidebagError
from slidebag.features.weights import Arrays

CPU_PIXELS_PER_THREAD = 2 * 256 * 256  # small batches keep activations in the processor's cache
GPU_PIXELS = 256 * 256 * 256
PLAIN_RESNET_PARTS = {resnet.ResNet, resnet.BasicBlock, resnet.Bottleneck, SelectAdaptivePool2d, nn.Sequential}
PLAIN_RESNET_PARTS |= {nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity, nn.Flatten}
PLAIN_RESNET_PARTS |= {nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d}


class TileEncoder(nn.Module):
    """(B, 3, H, W) in 0..255 -> (B, D) float32. Always in evaluation mode, so batch-norm statistics never move."""

    mean: Tensor
    std: Tensor
    tuning: bool  # whether the model around it is in training mode

    def __init__(self, arrays: Arrays, about: dict[str, Any], precision: str = "mixed") -> None:
        super().__init__()
        self.about, self.precision = about, precision
        self.component = stored_encoder(about["architecture"], about.get("plugin"))
        self.network = self.component.build(about["arguments"])
        self.network.load_state_dict({name: torch.from_numpy(value) for name, value in arrays.items()})
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(about[name]).view(1, 3, 1, 1), persistent=False)
        self.requires_grad_(False).eval()
        self.compiled: dict[int, Callable[[Tensor], Tensor] | None] = {}  # by tile size, for the next slide
        if precision == "int8" and (obstacle := self.compiling_obstacle()):
            raise SlidebagError(f"The precision int8 {obstacle}, or use the precision mixed.")

    def compiling_obstacle(self) -> str | None:
        """Why OpenVINO cannot run this encoder, if it cannot."""
        if not self._is_plain_resnet():
            return f"works only with plain ResNets, and '{self.about['name']}' is not one. Choose another encoder"
        return None if find_spec("openvino") else "needs OpenVINO. Install slidebag's `openvino` extra"

    def _is_plain_resnet(self) -> bool:
        """Convolutions, batch norms, ReLUs, pooling and sums, and nothing else before or after."""
        parts, pool = {type(part) for part in self.network.modules()}, type(self.component).pool
        plain = type(self.network) is resnet.ResNet and parts <= PLAIN_RESNET_PARTS and not self.network.drop_rate
        return plain and pool is Encoder.pool and not self.about["input_size"]

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.tuning = mode
        return self

    def unfreeze(self, blocks: int) -> Self:
        """Let the last `blocks` train."""
        for block in self.component.blocks(self.network)[-blocks:]:
            for parameter in block:
                parameter.requires_grad_(True)
        return self

    def optimized(self, device: torch.device) -> Self:
        """The same function, faster: channels last, and a ResNet's frozen batch norms folded into its convolutions."""
        for module in list(self.network.modules()) if isinstance(self.network, resnet.ResNet) else []:
            for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and not norm.weight.requires_grad:
                    setattr(module, conv_name, fuse_conv_bn_eval(conv, norm).requires_grad_(False))
                    setattr(module, norm_name, nn.Identity())
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def half_precision(self) -> bool:
        return self.precision == "mixed" and self.device.type == "cuda"

    @property
    def number_format(self) -> str:
        """What its features are computed in."""
        return "int8" if self.precision == "int8" else "fp16" if self.half_precision else "fp32"

    def batch_size(self, tile: int) -> int:
        pixels = GPU_PIXELS if self.device.type == "cuda" else CPU_PIXELS_PER_THREAD * torch.get_num_threads()
        return max(1, pixels // (self.about["input_size"] or tile) ** 2)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        if (size := self.about["input_size"]) and images.shape[-1] != size:
            images = self.component.resize(images, size)
        with self._autocast():
            return self.component.pool(self.network(images.contiguous(memory_format=torch.channels_last))).float()

    def _autocast(self) -> AbstractContextManager:
        """float16 is closer to float32 than bfloat16 is, but its gradients would underflow without loss scaling."""
        if self.half_precision:
            return torch.autocast("cuda", torch.bfloat16 if torch.is_grad_enabled() else torch.float16)
        if self.precision == "mixed" and self.tuning and has_bfloat16(self.device):
            return torch.autocast("cpu", torch.bfloat16)
        return nullcontext()

"""A tile encoder, ready to run: its network, its own normalisation, its input size and its pooling."""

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
from slidebag.encoders.names import stored_encoder
from slidebag.errors import SlidebagError, briefly, is_explainable
from slidebag.features.low_rank import add_adapters
from slidebag.features.weights import Arrays, unloaded

CPU_PIXELS_PER_THREAD = 2 * 256 * 256  # small batches keep activations in the processor's cache
GPU_PIXELS = 256 * 256 * 256
PLAIN_RESNET_PARTS = {resnet.ResNet, resnet.BasicBlock, resnet.Bottleneck, SelectAdaptivePool2d, nn.Sequential}
PLAIN_RESNET_PARTS |= {nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity, nn.Flatten}
PLAIN_RESNET_PARTS |= {nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d}


class TileEncoder(nn.Module):
    """(B, 3, H, W) in 0..255 -> (B, D) float32. Always in evaluation mode, so batch-norm statistics never move.

    Its frozen tensors are the given arrays themselves, so that encoders with the same weights hold them once.
    """

    mean: Tensor
    std: Tensor
    learning: bool  # whether the model around it is in training mode

    def __init__(self, arrays: Arrays, about: dict[str, Any], precision: str = "mixed") -> None:
        super().__init__()
        self.about, self.precision = about, precision
        self.number_format = "fp32"  # what torch computes in
        self.component = stored_encoder(about["architecture"], about.get("plugin"), **about.get("options", {}))
        self.network = unloaded(self.component, about["arguments"])
        if self.network.state_dict().keys() != arrays.keys():
            raise SlidebagError(
                f"The stored weights of '{about['name']}' do not fit the network that is built for it today. Install "
                "the version of timm or transformers that they were stored with."
            )
        self.network.load_state_dict({name: torch.from_numpy(value) for name, value in arrays.items()}, assign=True)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(about[name]).view(1, 3, 1, 1), persistent=False)
        self.requires_grad_(False).eval()
        self.is_plain_resnet = self._is_plain_resnet()
        if precision == "int8" and (obstacle := self._int8_obstacle()):
            raise SlidebagError(f"The precision int8 {obstacle}, or use the precision mixed.")

    def _int8_obstacle(self) -> str | None:
        if not self.is_plain_resnet:
            return f"works only with plain ResNets, and '{self.about['name']}' is not one. Choose another encoder"
        return None if find_spec("openvino") else "needs OpenVINO. Install slidebag's `openvino` extra"

    def _is_plain_resnet(self) -> bool:
        """Convolutions, batch norms, ReLUs, pooling and sums, and nothing else before or after."""
        parts, pool = {type(part) for part in self.network.modules()}, type(self.component).pool
        plain = type(self.network) is resnet.ResNet and parts <= PLAIN_RESNET_PARTS and not self.network.drop_rate
        return plain and pool is Encoder.pool and not self.about["input_size"]

    def train(self, mode: bool = True) -> Self:
        self.learning = mode
        return super().train(False)

    def unfreeze(self, blocks: int, lora_rank: int | None = None) -> Self:
        """Let the last `blocks` train: all their parameters, or adapters of this rank."""
        parameters = [each for block in self.component.blocks(self.network)[-blocks:] for each in block]
        if lora_rank:
            add_adapters(self.network, parameters, lora_rank)
            return self.eval()
        for parameter in parameters:
            parameter.requires_grad_(True).data = parameter.data.clone()
        return self

    def optimized(self, device: torch.device, gradients: bool = False) -> Self:
        """Faster: channels last, a ResNet's frozen batch norms folded into its convolutions, and half precision.

        float16 is closer to float32 than bfloat16 is, but `gradients` would underflow in it. An encoder that trains in
        bfloat16 must not validate in float16, which its activations are free to outgrow.
        """
        for module in list(self.network.modules()) if isinstance(self.network, resnet.ResNet) else []:
            for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and not norm.weight.requires_grad:
                    setattr(module, conv_name, fuse_conv_bn_eval(conv, norm).requires_grad_(False))
                    setattr(module, norm_name, nn.Identity())
        trains = gradients or any(parameter.requires_grad for parameter in self.parameters())
        half = self.component.gpu_format if device.type == "cuda" and not trains else "bf16"
        self.number_format = half if self.precision == "mixed" and (half != "bf16" or has_bfloat16(device)) else "fp32"
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def batch_size(self, tile: int) -> int:
        pixels = GPU_PIXELS if self.device.type == "cuda" else CPU_PIXELS_PER_THREAD * torch.get_num_threads()
        return max(1, pixels // (self.about["input_size"] or tile) ** 2)

    def forward(self, images: Tensor) -> Tensor:
        """As fine-tuning calls it. On a CPU, it validates and predicts the same on any processor."""
        images, half = self.prepared(images), self.learning or self.device.type != "cpu"
        with computing_in(self.number_format if half else "fp32", self.device):
            return self.pooled(images).float()

    def prepared(self, images: Tensor) -> Tensor:
        size = self.about["input_size"]
        if size and self.component.resizes_pixels:  # bytes are ten times as fast, but only a CPU resizes them
            images, size = self.component.resize(images if images.is_cpu else images.float(), size).clamp(0, 255), None
        images = (images - self.mean) / self.std
        if size:
            images = self.component.resize(images, size)
        return images.contiguous(memory_format=torch.channels_last)

    def pooled(self, prepared: Tensor) -> Tensor:
        if not (pooling := self.about.get("pooling")):
            return self.component.pool(self.network(prepared))
        first, patches = self.component.tokens(self.network, prepared)
        return first if pooling == "class" else torch.cat([first, patches.mean(1)], 1)

    @torch.no_grad()
    def try_on(self, tile: Tensor) -> int:
        """The width of its features, from one (3, H, W) tile; or what keeps it from giving any."""
        name = self.about["name"]
        try:
            features = self(tile[None].to(self.device))
        except (AssertionError, ValueError, RuntimeError) as error:
            if is_explainable(error) or self.about.get("plugin"):
                raise
            raise SlidebagError(
                f"'{name}' cannot take tiles of {tile.shape[-1]} px: {briefly(error)}. Set `input_size` to a size that "
                "it takes."
            ) from error
        if features.ndim != 2:
            raise SlidebagError(
                f"'{name}' gives {tuple(features.shape[1:])} numbers for a tile, not one vector. Set `pooling`, or "
                "remove `global_pool` from `encoder_args`."
            )
        return features.shape[1]


def computing_in(number_format: str, device: torch.device) -> AbstractContextManager:
    half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(number_format)
    return torch.autocast(device.type, half) if half else nullcontext()

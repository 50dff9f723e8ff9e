"""The papers' four encoders on timm, and their checkpoints' key layouts. Any other name is timm's own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import timm
import torch
from timm.layers import SelectAdaptivePool2d
from timm.models import is_model_in_modules, resnet, swin_transformer
from torch import Tensor, nn

State = dict[str, Tensor]
PLAIN_RESNET_PARTS = {resnet.ResNet, resnet.BasicBlock, resnet.Bottleneck, SelectAdaptivePool2d, nn.Sequential}
PLAIN_RESNET_PARTS |= {nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity, nn.Flatten}
PLAIN_RESNET_PARTS |= {nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d}


class ConvStem(nn.Module):
    """CTransPath's patch embedding (Wang et al., Medical Image Analysis 2022): (B, 3, 224, 224) -> (B, 56, 56, 96)."""

    def __init__(self, embed_dim: int = 96, **_: Any) -> None:
        super().__init__()
        self.grid_size = (56, 56)
        layers: list[nn.Module] = []
        for before, after in ((3, embed_dim // 8), (embed_dim // 8, embed_dim // 4)):
            layers += [nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.proj = nn.Sequential(*layers, nn.Conv2d(embed_dim // 4, embed_dim, 1))
        self.norm = nn.LayerNorm(embed_dim)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.proj(images).permute(0, 2, 3, 1))


@dataclass(frozen=True)
class Architecture:
    timm_name: str
    hub: str  # the repository that holds its weights
    arguments: dict[str, Any] = field(default_factory=dict)
    without: str | None = None  # a trailing stage that is cut off
    rename: Callable[[State, nn.Module], State] | None = None


ARCHITECTURES = {
    "resnet18": Architecture("resnet18", "timm/resnet18.tv_in1k"),
    "resnet50_trunc": Architecture("resnet50", "timm/resnet50.tv_in1k", without="layer4"),
    # timm's default of 6 heads has the same tensor shapes, and would compute wrong features without complaint.
    "vit_small_mocov3": Architecture(
        "vit_small_patch16_224", "1aurent/vit_small_patch16_224.transpath_mocov3", {"num_heads": 12}
    ),
    "ctranspath": Architecture(
        "swin_tiny_patch4_window7_224",
        "1aurent/swin_tiny_patch4_window7_224.CTransPath",
        {"embed_layer": ConvStem},
        rename=swin_transformer.checkpoint_filter_fn,
    ),
}


def build(name: str, arguments: dict[str, Any]) -> Any:
    """The model without a classifier, mapping (B, 3, H, W) to (B, D). Its weights are not loaded yet."""
    known = ARCHITECTURES.get(name, Architecture(name, name))
    # Drawing random weights takes longer than loading the real ones. Other models compute buffers, so they must.
    blank = name in ARCHITECTURES and is_model_in_modules(known.timm_name, ["resnet"]) and not arguments
    with torch.device("meta" if blank else "cpu"):
        model = timm.create_model(known.timm_name, **{**known.arguments, **arguments, "num_classes": 0})
    if known.without:
        setattr(model, known.without, nn.Identity())
    if blank:
        zeros = {key: torch.zeros_like(value, device="cpu") for key, value in model.state_dict().items()}
        model.load_state_dict(zeros, assign=True)
    return model


def is_plain_resnet(model: nn.Module) -> bool:
    """Convolutions, batch norms, ReLUs, pooling and sums, and nothing else."""
    return {type(part) for part in model.modules()} <= PLAIN_RESNET_PARTS and not getattr(model, "drop_rate", 0)


def own_keys(name: str, checkpoint: dict[str, Any], model: Any) -> State:
    """A checkpoint's tensors under the model's names, less the parts that the encoder does not have."""
    for wrapper in ("state_dict", "model"):
        if isinstance(checkpoint.get(wrapper), dict):
            checkpoint = checkpoint[wrapper]
    state = {key.removeprefix("module."): value for key, value in checkpoint.items()}
    if any(key.startswith("base_encoder.") for key in state):  # MoCo v3 also saves a momentum encoder and a predictor
        state = {
            key.removeprefix("base_encoder."): value for key, value in state.items() if key.startswith("base_encoder.")
        }
    known = ARCHITECTURES.get(name, Architecture(name, name))
    if known.rename:
        state = known.rename(state, model)
    classifier = model.pretrained_cfg.get("classifier") or ()
    unused = [*([classifier] if isinstance(classifier, str) else classifier), "head", known.without]
    prefixes, wanted = tuple(f"{part}." for part in unused if part), model.state_dict()
    return {key: value for key, value in state.items() if key in wanted or not key.startswith(prefixes)}

"""The papers' four encoders on timm, and their checkpoints' key layouts. Any other name is timm's own."""

from typing import Any

import timm
import torch
from timm.layers import SelectAdaptivePool2d
from timm.models import is_model_in_modules, resnet, swin_transformer
from torch import Tensor, nn

from slidebag.plan.encoders import BUILT_IN, Definition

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


# What a definition cannot say as data. A change here, or to ConvStem, needs a new `version` there.
LAYERS = {"ctranspath": {"embed_layer": ConvStem}}
RENAMES = {"ctranspath": swin_transformer.checkpoint_filter_fn}


def build(name: str, arguments: dict[str, Any]) -> Any:
    """The model without a classifier, mapping (B, 3, H, W) to (B, D). Its weights are not loaded yet."""
    known = BUILT_IN.get(name, Definition(name, name))
    # Drawing random weights takes longer than loading the real ones. Other models compute buffers, so they must.
    blank = name in BUILT_IN and is_model_in_modules(known.timm_name, ["resnet"]) and not arguments
    with torch.device("meta" if blank else "cpu"):
        model = timm.create_model(
            known.timm_name, **{**known.arguments, **LAYERS.get(name, {}), **arguments, "num_classes": 0}
        )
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
    known = BUILT_IN.get(name, Definition(name, name))
    if name in RENAMES:
        state = RENAMES[name](state, model)
    classifier = model.pretrained_cfg.get("classifier") or ()
    unused = [*([classifier] if isinstance(classifier, str) else classifier), "head", known.without]
    prefixes, wanted = tuple(f"{part}." for part in unused if part), model.state_dict()
    return {key: value for key, value in state.items() if key in wanted or not key.startswith(prefixes)}

"""What the name of each built-in encoder stands for. features/architectures.py builds them."""

from dataclasses import asdict, dataclass, field
from typing import Any

from slidebag.plan.specs import digest


@dataclass(frozen=True)
class Definition:
    timm_name: str
    hub: str  # the repository that holds its weights
    arguments: dict[str, Any] = field(default_factory=dict)
    without: str | None = None  # a trailing stage that is cut off
    normalization: tuple[tuple[float, ...], ...] = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    version: int = 1  # of the code that builds it


BUILT_IN = {
    "resnet18": Definition("resnet18", "timm/resnet18.tv_in1k"),
    "resnet50_trunc": Definition("resnet50", "timm/resnet50.tv_in1k", without="layer4"),
    # timm's default of 6 heads has the same tensor shapes, and would compute wrong features without complaint.
    "vit_small_mocov3": Definition(
        "vit_small_patch16_224", "1aurent/vit_small_patch16_224.transpath_mocov3", {"num_heads": 12}
    ),
    "ctranspath": Definition("swin_tiny_patch4_window7_224", "1aurent/swin_tiny_patch4_window7_224.CTransPath"),
}
# Stored features of format 1 know these definitions by their name alone.
FIRST_DEFINITIONS = {"051cf20d031f3c24", "6347e8c5c6cf430b", "3991a1253abf2794", "3f5654a40dd8157c"}


def definition_key(name: str) -> str | None:
    """What a built-in encoder adds to the key of its weights, so that editing it redoes its features."""
    key = digest([name, asdict(BUILT_IN[name])]) if name in BUILT_IN else None
    return None if key in FIRST_DEFINITIONS else key

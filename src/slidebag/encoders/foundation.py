"""Foundation encoders, each with its authors' whole recipe. docs/encoders.md gives the sources."""

from typing import ClassVar

from slidebag.encoders.timm_models import TimmEncoder
from slidebag.encoders.transformers_models import TransformersEncoder
from slidebag.store.specs import Pooling

GLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
NO_DERIVATIVES = "CC BY-NC-ND 4.0; gated"


class VisionTransformer(TimmEncoder):
    input_size = 224
    tile_size: ClassVar[int | None] = 224
    pooling: ClassVar[Pooling] = "class"


class Uni(VisionTransformer):
    name, hub, timm_name = "uni", "MahmoodLab/UNI", "vit_large_patch16_224"
    arguments = {"init_values": 1e-5}
    tile_size, parameters, licence = 256, 303, NO_DERIVATIVES


class Uni2(VisionTransformer):
    name, hub, timm_name = "uni2", "MahmoodLab/UNI2-h", "vit_giant_patch14_224"
    arguments = GLU | {"embed_dim": 1536, "depth": 24, "num_heads": 24, "mlp_ratio": 5.33334, "init_values": 1e-5}
    arguments |= {"reg_tokens": 8, "no_embed_class": True}
    gpu_format = "bf16"
    tile_size, parameters, licence = 256, 681, NO_DERIVATIVES


class Virchow(VisionTransformer):
    name, hub, timm_name = "virchow", "paige-ai/Virchow", "vit_huge_patch14_224"
    arguments = GLU | {"mlp_ratio": 5.3375, "init_values": 1e-5}
    interpolation, pooling = "bicubic", "class_mean"
    parameters, licence = 631, "Apache-2.0; gated"


class Virchow2(Virchow):
    name, hub = "virchow2", "paige-ai/Virchow2"
    arguments = Virchow.arguments | {"reg_tokens": 4}
    licence = NO_DERIVATIVES


class HOptimus0(VisionTransformer):
    name, hub, timm_name = "h_optimus_0", "bioptimus/H-optimus-0", "vit_giant_patch14_reg4_dinov2"
    arguments = {"img_size": 224}
    normalization = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
    parameters, licence = 1135, "Apache-2.0; gated"


class HOptimus1(HOptimus0):
    name, hub = "h_optimus_1", "bioptimus/H-optimus-1"
    licence = NO_DERIVATIVES


class H0Mini(HOptimus0):
    name, hub, timm_name = "h0_mini", "bioptimus/H0-mini", "vit_base_patch14_reg4_dinov2"
    arguments = GLU | {"img_size": 224, "mlp_ratio": 5.33334}
    parameters, licence = 86, NO_DERIVATIVES


class GigaPath(VisionTransformer):
    name, hub, timm_name = "gigapath", "prov-gigapath/prov-gigapath", "vit_giant_patch14_dinov2"
    arguments = {"img_size": 224, "patch_size": 16}
    interpolation, crop = "bicubic", 224 / 256
    tile_size, parameters, licence = 256, 1135, "Apache-2.0, for research; gated"


class Kaiko(VisionTransformer):
    normalization, gpu_format = HALVES, "fp32"
    tile_size, licence = 256, "see its page on the hub"


def _kaiko(timm_name: str) -> tuple[str, str]:
    return timm_name, f"1aurent/{timm_name}.kaiko_ai_towards_large_pathology_fms"


class KaikoS16(Kaiko):
    name, parameters = "kaiko_vits16", 22
    timm_name, hub = _kaiko("vit_small_patch16_224")


class KaikoS8(Kaiko):
    name, parameters = "kaiko_vits8", 22
    timm_name, hub = _kaiko("vit_small_patch8_224")


class KaikoB16(Kaiko):
    name, parameters = "kaiko_vitb16", 86
    timm_name, hub = _kaiko("vit_base_patch16_224")


class KaikoB8(Kaiko):
    name, parameters = "kaiko_vitb8", 86
    timm_name, hub = _kaiko("vit_base_patch8_224")


class KaikoL14(Kaiko):
    """Its position table is for 518 px, and is resampled."""

    name, parameters = "kaiko_vitl14", 303
    timm_name, hub = _kaiko("vit_large_patch14_reg4_dinov2")


class LunitS16(VisionTransformer):
    name, hub, timm_name = "lunit_vits16", "1aurent/vit_small_patch16_224.lunit_dino", "vit_small_patch16_224"
    normalization = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
    gpu_format = "fp32"
    parameters, licence = 22, "Lunit's, non-commercial"


class LunitS8(LunitS16):
    name, hub, timm_name = "lunit_vits8", "1aurent/vit_small_patch8_224.lunit_dino", "vit_small_patch8_224"


class DinoV2Small(VisionTransformer):
    """Trained on photographs. Its position table is for 518 px, and is resampled."""

    name, hub, timm_name = "dinov2_small", "timm/vit_small_patch14_dinov2.lvd142m", "vit_small_patch14_dinov2"
    interpolation = "bicubic"
    tile_size, parameters, licence = None, 22, "Apache-2.0"


class Phikon(TransformersEncoder):
    name, hub = "phikon", "owkin/phikon"
    config = {"model_type": "vit", "layer_norm_eps": 1e-6}
    input_size, pooling, gpu_format = 224, "class", "fp32"
    tile_size, parameters, licence = 224, 86, "Owkin's, non-commercial"


class PhikonV2(Phikon):
    name, hub, parameters = "phikon_v2", "owkin/phikon-v2", 303
    config = {"model_type": "dinov2", "hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16}
    config |= {"patch_size": 16, "image_size": 224}


class Midnight(TransformersEncoder):
    name, hub = "midnight", "kaiko-ai/midnight"
    config = {"model_type": "dinov2", "hidden_size": 1536, "num_hidden_layers": 40, "num_attention_heads": 24}
    config |= {"patch_size": 14, "image_size": 518, "use_swiglu_ffn": True}
    normalization, input_size, pooling = HALVES, 224, "class_mean"
    tile_size, parameters, licence = 224, 1136, "MIT"

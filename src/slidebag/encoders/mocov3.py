"""The ViT-S that Wang et al. (Medical Image Analysis 2022) trained with MoCo v3."""

from slidebag.encoders.timm_models import TimmEncoder


class MocoV3(TimmEncoder):
    name = "vit_small_mocov3"
    timm_name = "vit_small_patch16_224"
    hub = "1aurent/vit_small_patch16_224.transpath_mocov3"
    parameters, licence = 22, "GPL-3.0, non-commercial"
    # timm's default of 6 heads has the same tensor shapes, and would compute wrong features without complaint.
    arguments = {"num_heads": 12}

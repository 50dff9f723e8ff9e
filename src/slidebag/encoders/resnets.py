"""The papers' ResNets, with torchvision's ImageNet weights."""

from slidebag.encoders.timm_models import TimmEncoder


class ResNet18(TimmEncoder):
    name = timm_name = "resnet18"
    hub = "timm/resnet18.tv_in1k"
    parameters, licence = 11, "BSD-3-Clause"
    is_default = True


class TruncatedResNet50(TimmEncoder):
    name = "resnet50_trunc"
    timm_name = "resnet50"
    hub = "timm/resnet50.tv_in1k"
    parameters, licence = 9, "BSD-3-Clause"
    without = "layer4"

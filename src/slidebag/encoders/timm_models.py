"""Encoders on timm: a base for named ones, and any of timm's own by its name."""

import re
from typing import TYPE_CHECKING, Any, ClassVar

from slidebag.encoders.base import ENCODERS, Encoder, Normalization, State, require_whole_patches
from slidebag.encoders.hub import SHORT_NAME, downloading, hub_weights
from slidebag.errors import SlidebagError, briefly, unknown
from slidebag.records import digest

if TYPE_CHECKING:
    from torch import Tensor, nn

PLAIN_ARCHITECTURES = re.compile(r"resnet\d+|vit_[a-z]+_patch\d+_(\d+|(reg4_)?dinov2)")
USUAL_INPUTS = 448  # px, at most
HUB = ("hf-hub:", "hf_hub:")
# Stored features of format 1 know these definitions by their encoder's name alone.
FIRST_DEFINITIONS = {"051cf20d031f3c24", "6347e8c5c6cf430b", "3991a1253abf2794", "3f5654a40dd8157c"}


class TimmEncoder(Encoder):
    timm_name: ClassVar[str]
    hub: ClassVar[str]  # the repository that holds its weights
    arguments: ClassVar[dict[str, Any]] = {}
    without: ClassVar[str | None] = None  # a trailing stage that is cut off

    @property
    def architecture(self) -> str:
        return self.timm_name

    @property
    def builds_blind(self) -> bool:
        return bool(PLAIN_ARCHITECTURES.fullmatch(self.architecture.partition(".")[0]))

    def build(self, arguments: dict[str, Any]) -> nn.Module:
        import timm
        from torch import nn

        network = timm.create_model(self.architecture, **_for_timm(self.arguments | arguments))
        if self.without:
            setattr(network, self.without, nn.Identity())
        return network

    def pretrained(self, arguments: dict[str, Any]) -> State:
        return hub_weights(self.name, self.hub)

    def own_keys(self, checkpoint: State, network: Any) -> State:
        """Less the parts that the encoder does not have."""
        state = super().own_keys(checkpoint, network)
        if any(key.startswith("base_encoder.") for key in state):  # MoCo v3 also saves a momentum encoder
            state = {key.removeprefix("base_encoder."): state[key] for key in state if key.startswith("base_encoder.")}
        state = self.renamed(state, network)
        classifier = network.pretrained_cfg.get("classifier") or ()
        unused = [*([classifier] if isinstance(classifier, str) else classifier), "head", self.without]
        prefixes, wanted = tuple(f"{part}." for part in unused if part), network.state_dict()
        return {key: value for key, value in state.items() if key in wanted or not key.startswith(prefixes)}

    def renamed(self, state: State, network: nn.Module) -> State:
        return state

    def tokens(self, network: Any, images: Tensor) -> tuple[Tensor, Tensor]:
        if getattr(network, "cls_token", None) is None or not hasattr(network, "num_prefix_tokens"):
            return super().tokens(network, images)
        tokens = network.forward_features(images)
        return tokens[:, 0], tokens[:, network.num_prefix_tokens :]

    def blocks(self, network: Any) -> list[list[nn.Parameter]]:
        """A CNN's stages or a transformer's blocks, with the stem as the first."""
        from timm.models import group_parameters

        groups = group_parameters(network, network.group_matcher(coarse=True), return_values=True)
        return [groups[number] for number in sorted(groups)]

    def chain(self, network: Any) -> list[str]:
        from timm.models import ConvNeXt, ResNet, SwinTransformer, VisionTransformer

        if type(network) is ResNet:
            return ["conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3", "layer4"]
        stack = {VisionTransformer: "blocks", SwinTransformer: "layers", ConvNeXt: "stages"}.get(type(network))
        return [f"{stack}.{number}" for number in range(len(getattr(network, stack)))] if stack else []

    def at_size(self, network: Any, size: int) -> dict[str, Any]:
        """timm resamples the position table, just as it does when it loads a model with another `img_size`."""
        if _fixed_size(network, network.pretrained_cfg, {}) in (None, size):
            return {}
        if not hasattr(network, "set_input_size"):
            raise SlidebagError(f"timm cannot change the input size of '{self.label}'. Remove `input_size`.")
        require_whole_patches(self.label, size, getattr(network.patch_embed, "patch_size", [1])[-1])
        network.set_input_size(img_size=(size, size))
        return {"img_size": size}

    def input_format(self, network: Any, arguments: dict[str, Any]) -> tuple[Normalization, int | None]:
        own = _fixed_size(network, network.pretrained_cfg, self.arguments | arguments)
        return self.normalization, self.input_size or own

    @classmethod
    def definition(cls) -> str | None:
        names = "timm_name", "hub", "arguments", "without", "normalization", "version"
        declared = {name: getattr(cls, name, None) for name in names}
        declared |= cls.changed_defaults()
        key = digest([cls.name, declared | ({"input_size": cls.input_size} if cls.input_size else {})])
        return None if key in FIRST_DEFINITIONS else key


class AnyTimmModel(TimmEncoder):
    """`hub_config` is what a hub repository states: its normalisation and input size."""

    model: str
    hub_config: dict[str, Any] = {}

    @property
    def architecture(self) -> str:
        return self.model

    @property
    def label(self) -> str:
        return self.model

    @property
    def is_bare(self) -> bool:
        """Whether its name says nothing of how a checkpoint from elsewhere was trained."""
        return not self.model.startswith(HUB)

    def resolved(self, arguments: dict[str, Any], downloads: bool) -> tuple[Encoder, dict[str, Any]]:
        from timm.models import load_model_config_from_hf

        if self.is_bare:
            _check_name(self.model)
            return self, arguments
        repository = self.model[len(HUB[0]) :]
        for name, named in ENCODERS.built_in.items():
            if named.crop < 1 and repository.casefold() == getattr(named, "hub", "").casefold():
                raise SlidebagError(
                    f"'{self.model}' would get resized tiles, where its authors crop. Name it '{name}'."
                )
        with downloading(self.model, repository, SHORT_NAME):
            try:
                config, architecture, stated = load_model_config_from_hf(repository)
            except KeyError as error:
                raise SlidebagError(f"{repository} is no timm model. Try `transformers:{repository}`.") from error
        _check_name(architecture)
        return AnyTimmModel(model=architecture, hub_config=config), stated | arguments

    def pretrained(self, arguments: dict[str, Any]) -> State:
        import timm

        with downloading(self.model, self.model.rpartition(":")[2]):
            try:
                return timm.create_model(self.model, pretrained=True, **_for_timm(arguments)).state_dict()
            except RuntimeError as error:
                raise SlidebagError(
                    f"timm cannot load '{self.model}' with these `encoder_args`: {briefly(error)}. Give those of "
                    "its model card, use a name from `slidebag encoders`, or name a checkpoint with `weights:`."
                ) from error

    def input_format(self, network: Any, arguments: dict[str, Any]) -> tuple[Normalization, int | None]:
        config = network.pretrained_cfg | self.hub_config
        return (config["mean"], config["std"]), _fixed_size(network, config, arguments)

    def doubt_about_size(self, network: Any, arguments: dict[str, Any]) -> str | None:
        size, config = self.input_format(network, arguments)[1], network.pretrained_cfg | self.hub_config
        if "img_size" in arguments or not size:
            return None
        if getattr(network, "dynamic_img_size", False) and not config.get("fixed_input_size"):
            return f"could take tiles at their own size, or at its own of {size} px"
        return f"would get every tile at {size} px, at several times the usual cost" if size > USUAL_INPUTS else None

    @classmethod
    def definition(cls) -> str | None:
        return None


def _for_timm(arguments: dict[str, Any]) -> dict[str, Any]:
    """A config can only name the class of `mlp_layer`."""
    from timm import layers

    known = {name: getattr(layers, name) for name in ("Mlp", "GluMlp", "SwiGLU", "SwiGLUPacked")}
    if (name := arguments.get("mlp_layer")) and name not in known:
        raise SlidebagError(f"encoder_args: {unknown('mlp_layer', name, known)}")
    return arguments | {"num_classes": 0} | ({"mlp_layer": known[name]} if name else {})


def _check_name(name: str) -> None:
    import timm

    tagged = timm.list_pretrained() if "." in name else []
    if not timm.is_model(name) or (tagged and name not in tagged):
        raise SlidebagError(unknown("encoder", name, [*ENCODERS, *(tagged or timm.list_models())]))


def _fixed_size(network: Any, config: dict[str, Any], arguments: dict[str, Any]) -> int | None:
    """A hub's config may not say that the size is fixed, where the position table does."""
    from timm.models import VisionTransformer

    if isinstance(network, VisionTransformer):
        return network.patch_embed.img_size[-1] if hasattr(network.patch_embed, "img_size") else None
    return arguments.get("img_size") or (config["input_size"][-1] if config.get("fixed_input_size") else None)

"""Encoders on timm: a base for named ones, and any of timm's own by its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from slidebag.encoders.base import ENCODERS, Encoder, Normalization, NotDownloaded, State
from slidebag.errors import SlidebagError, unknown
from slidebag.records import digest

if TYPE_CHECKING:
    from torch import nn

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

    def build(self, arguments: dict[str, Any]) -> "nn.Module":
        import timm
        from torch import nn

        arguments = {**self.arguments, **arguments, "num_classes": 0}
        network = timm.create_model(self.architecture, **arguments)
        if self.without:
            setattr(network, self.without, nn.Identity())
        return network

    def pretrained(self, arguments: dict[str, Any]) -> State:
        from timm.models import load_state_dict_from_hf

        with downloading(self.name, self.hub):
            return load_state_dict_from_hf(self.hub, weights_only=True)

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

    def renamed(self, state: State, network: "nn.Module") -> State:
        return state

    def blocks(self, network: Any) -> list[list["nn.Parameter"]]:
        """A CNN's stages or a transformer's blocks, with the stem as the first."""
        from timm.models import group_parameters

        groups = group_parameters(network, network.group_matcher(coarse=True), return_values=True)
        return [groups[number] for number in sorted(groups)]

    def input_format(self, network: Any, arguments: dict[str, Any]) -> tuple[Normalization, int | None]:
        return self.normalization, self.input_size or _fixed_size(network.pretrained_cfg, self.arguments | arguments)

    @classmethod
    def definition(cls) -> str | None:
        names = "timm_name", "hub", "arguments", "without", "normalization", "version"
        declared = {name: getattr(cls, name, None) for name in names}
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

    def resolved(self, arguments: dict[str, Any]) -> tuple[Encoder, dict[str, Any]]:
        from timm.models import load_model_config_from_hf

        if not self.model.startswith(HUB):
            _check_name(self.model)
            return self, arguments
        with downloading(self.model, self.model):
            config, architecture, stated = load_model_config_from_hf(self.model[len(HUB[0]) :])
        _check_name(architecture)
        return AnyTimmModel(model=architecture, hub_config=config), stated | arguments

    def pretrained(self, arguments: dict[str, Any]) -> State:
        import timm

        with downloading(self.model, self.model):
            return timm.create_model(self.model, pretrained=True, num_classes=0, **arguments).state_dict()

    def input_format(self, network: Any, arguments: dict[str, Any]) -> tuple[Normalization, int | None]:
        config = network.pretrained_cfg | self.hub_config
        return (config["mean"], config["std"]), _fixed_size(config, arguments)

    @classmethod
    def definition(cls) -> str | None:
        return None


def encoder_named(name: str) -> Encoder:
    return ENCODERS[name]() if name in ENCODERS else AnyTimmModel(model=name)


def stored_encoder(name: str, plugin: str | None) -> Encoder:
    """The one that stored weights belong to, even if a plug-in in use has taken a name of timm's."""
    return ENCODERS.exactly(name, plugin)() if plugin or name in ENCODERS.built_in else AnyTimmModel(model=name)


@contextmanager
def downloading(name: str, source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client's errors share no base class
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise NotDownloaded(
            f"The weights of '{name}' ({source}) could not be downloaded: {cause.rstrip('.')}. "
            "Run this once on a machine that reaches huggingface.co (after `hf auth login` if they are gated), or "
            "fetch the checkpoint yourself and name the file with `weights:` in the experiment (or with `--weights`)."
        ) from error


def _check_name(name: str) -> None:
    import timm

    tagged = timm.list_pretrained() if "." in name else []
    if not timm.is_model(name) or (tagged and name not in tagged):
        raise SlidebagError(unknown("encoder", name, [*ENCODERS, *(tagged or timm.list_models())]))


def _fixed_size(config: dict[str, Any], arguments: dict[str, Any]) -> int | None:
    return arguments.get("img_size") or (config["input_size"][-1] if config.get("fixed_input_size") else None)

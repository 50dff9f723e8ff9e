"""Encoders on the transformers library, an optional extra. Code that a hub repository brings is never run."""

import inspect
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from slidebag.encoders.base import Encoder, Normalization, State, require_whole_patches, resized
from slidebag.encoders.hub import SHORT_NAME, downloading, hub_weights
from slidebag.errors import SlidebagError, require_extra
from slidebag.records import digest
from slidebag.store.specs import Pooling

if TYPE_CHECKING:
    from torch import Tensor, nn

PREFIX = "transformers:"
INTERPOLATIONS = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
UNUSED = ("classifier.", "pooler.")


class TransformersEncoder(Encoder):
    """Its features are the class token or, where there is none, the pooler's output."""

    hub: ClassVar[str]
    config: ClassVar[dict[str, Any]] = {}  # for a checkpoint that comes without one

    @property
    def builds_blind(self) -> bool:
        return True

    def build(self, arguments: dict[str, Any]) -> nn.Module:
        require_extra("transformers", f"The encoder '{self.label}'")
        from transformers import MODEL_MAPPING, AutoConfig

        config = AutoConfig.for_model(**self.config | arguments)
        kind: Any = MODEL_MAPPING[type(config)]
        return kind(config, **_without_pooler(kind))

    def resolved(self, arguments: dict[str, Any], downloads: bool) -> tuple[Encoder, dict[str, Any]]:
        """The hub's weights come with the hub's config."""
        with downloading(self.name, self.hub):
            return self, (_hub_config(self.hub) if downloads else {}) | arguments

    def pretrained(self, arguments: dict[str, Any]) -> State:
        return hub_weights(self.name, self.hub)

    def own_keys(self, checkpoint: State, network: Any) -> State:
        """The library renames a checkpoint's tensors as it loads them. Those that it had to make up stay missing."""
        import torch
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        state, kind = super().own_keys(checkpoint, network), type(network)
        options = {"dtype": torch.float32, "ignore_mismatched_sizes": True, "output_loading_info": True}
        loaded, report = kind.from_pretrained(
            None, config=network.config, state_dict=state, **options, **_without_pooler(kind)
        )
        found = {key: value for key, value in loaded.state_dict().items() if key not in report["missing_keys"]}
        found |= {key: torch.empty(shape) for key, shape, _ in report["mismatched_keys"]}
        strangers = (key.removeprefix(f"{kind.base_model_prefix}.") for key in report["unexpected_keys"])
        return found | {key: torch.empty(0) for key in strangers if not key.startswith(UNUSED)}

    def pool(self, output: Any) -> Tensor:
        pooled = output.get("pooler_output")
        return output.last_hidden_state if pooled is None else pooled.flatten(1)

    def tokens(self, network: Any, images: Tensor) -> tuple[Tensor, Tensor]:
        if not _has_class_token(network):
            return super().tokens(network, images)
        must_ask = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        tokens = network(images, **{"interpolate_pos_encoding": True} if must_ask else {}).last_hidden_state
        return tokens[:, 0], tokens[:, -((images.shape[-1] // network.config.patch_size) ** 2) :]

    def own_pooling(self, network: Any) -> Pooling | None:
        return self.pooling or ("class" if _has_class_token(network) else None)

    def blocks(self, network: Any) -> list[list[nn.Parameter]]:
        """The embeddings, then each layer. The final norm goes with the last."""
        layers = [list(network.get_submodule(name).parameters()) for name in _layers(network)]
        everything = list(network.parameters())
        start = next(number for number, each in enumerate(everything) if each is layers[0][0])
        return [everything[:start], *layers[:-1], everything[start + sum(map(len, layers[:-1])) :]]

    def chain(self, network: Any) -> list[str]:
        return _layers(network) if _has_class_token(network) else []

    def at_size(self, network: Any, size: int) -> dict[str, Any]:
        """The network resamples its position table as it runs."""
        require_whole_patches(self.label, size, getattr(network.config, "patch_size", 1))
        return {}

    @classmethod
    def definition(cls) -> str | None:
        return digest([super().definition(), cls.hub, cls.config])


class AnyTransformersModel(TransformersEncoder):
    """`processor` is what the repository's image processor does to a square image."""

    model: str
    processor: dict[str, Any] = {}

    @property
    def label(self) -> str:
        return self.model

    @property
    def repository(self) -> str:
        return self.model.removeprefix(PREFIX)

    def resolved(self, arguments: dict[str, Any], downloads: bool) -> tuple[Encoder, dict[str, Any]]:
        require_extra("transformers", f"The encoder '{self.model}'")
        with downloading(self.model, self.repository, SHORT_NAME):
            config = _hub_config(self.repository)
            self._require_plain_image_model(config)
            folder = _downloaded(self.repository, "preprocessor_config.json").parent
        return AnyTransformersModel(model=self.model, processor=self._processor_in(folder)), config | arguments

    def pretrained(self, arguments: dict[str, Any]) -> State:
        return hub_weights(self.model, self.repository)

    def resize(self, images: Tensor, size: int) -> Tensor:
        return resized(images, size, self.processor["interpolation"], self.processor["crop"])

    @property
    def resizes_pixels(self) -> bool:
        return True

    def input_format(self, network: Any, arguments: dict[str, Any]) -> tuple[Normalization, int | None]:
        return self.processor["normalization"], self.processor["size"]

    @property
    def options(self) -> dict[str, Any]:
        return {"processor": self.processor}

    @classmethod
    def definition(cls) -> str | None:
        return None

    def _require_plain_image_model(self, config: dict[str, Any]) -> None:
        from transformers import CONFIG_MAPPING, MODEL_MAPPING

        known = config.get("model_type") in CONFIG_MAPPING and CONFIG_MAPPING[config["model_type"]]
        if "architecture" in config:
            raise SlidebagError(f"{self.repository} is a timm model. Name it `hf-hub:{self.repository}`.")
        if "auto_map" in config or not known:
            cause = "needs code from its repository, which slidebag never runs"
        elif getattr(MODEL_MAPPING.get(known, None), "main_input_name", None) != "pixel_values" or known.sub_configs:
            cause = "is not a plain image encoder"
        elif config.get("mask_ratio"):
            cause = "hides patches at random"
        else:
            return
        raise SlidebagError(f"'{self.model}' {cause}. Wrap it in an encoder plug-in (docs/plugins.md).")

    def _processor_in(self, folder: Path) -> dict[str, Any]:
        from transformers import AutoImageProcessor

        told = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
        side = told["size"].get("shortest_edge") or told["size"].get("height")
        if not side or told["resample"] not in INTERPOLATIONS or told["rescale_factor"] != 1 / 255:
            raise SlidebagError(f"'{self.model}' prepares images in a way of its own. Wrap it in an encoder plug-in.")
        size = told["crop_size"]["height"] if told.get("do_center_crop") else side
        crop = told["crop_pct"] if told.get("crop_pct") and side < 384 else size / side  # the first is ConvNeXt's way
        scaling = (told["image_mean"], told["image_std"]) if told["do_normalize"] else ([0] * 3, [1] * 3)
        return {"size": size, "crop": crop, "interpolation": INTERPOLATIONS[told["resample"]], "normalization": scaling}


def _downloaded(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


def _hub_config(repository: str) -> dict[str, Any]:
    config = json.loads(_downloaded(repository, "config.json").read_bytes())
    return {key: value for key, value in config.items() if key not in ("id2label", "label2id")}


def _without_pooler(kind: type) -> dict[str, bool]:
    """A ViT's is a further layer on the class token, which pretraining often leaves random."""
    has_one = kind.__name__ in ("ViTModel", "DeiTModel")
    return {"add_pooling_layer": False} if has_one else {}


def _has_class_token(network: Any) -> bool:
    return hasattr(getattr(network, "embeddings", None), "cls_token")


def _layers(network: nn.Module) -> list[str]:
    from torch import nn

    name, stack = next((name, each) for name, each in network.named_modules() if isinstance(each, nn.ModuleList))
    return [f"{name}.{number}" for number in range(len(stack))]

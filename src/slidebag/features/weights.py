"""Fetching an encoder's weights once, checking them strictly, and keeping them in one self-describing file."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models import load_model_config_from_hf, load_state_dict_from_hf

from slidebag.errors import SlidebagError, listing, unknown
from slidebag.features.architectures import build, own_keys
from slidebag.files import content_hash
from slidebag.plan.encoders import BUILT_IN
from slidebag.plan.specs import Weights

HUB = "hf-hub:"
Arrays = dict[str, np.ndarray]


class NotDownloaded(SlidebagError):
    """The hub could not be reached, or refused."""


def fetch_weights(spec: Weights, checkpoint: Path | None) -> tuple[Arrays, dict[str, Any]]:
    """The encoder's tensors, and all that is needed to rebuild it offline."""
    architecture, arguments, config = _describe(spec)
    try:
        model = build(architecture, arguments)
    except TypeError as error:
        raise SlidebagError(f"'{spec.name}' does not take these `encoder_args`: {error}.") from error
    source = checkpoint or f"The hub's copy of '{spec.name}'"
    state = own_keys(architecture, _read(checkpoint) if checkpoint else _download(spec), model)
    _load_strictly(model, state, source, spec.name)
    arrays = {name: value.numpy() for name, value in model.state_dict().items()}
    config = model.pretrained_cfg | config
    own = BUILT_IN[spec.name].normalization if spec.name in BUILT_IN else (config["mean"], config["std"])
    mean, std = spec.normalization or own
    fixed_size = arguments.get("img_size") or (config["input_size"][-1] if config.get("fixed_input_size") else None)
    about = {"name": spec.name, "architecture": architecture, "arguments": arguments, "mean": mean, "std": std}
    return arrays, about | {"input_size": fixed_size, "sha256": content_hash(arrays)}


def check_name(name: str) -> None:
    if name in BUILT_IN or name.startswith((HUB, "hf_hub:")):
        return
    tagged = timm.list_pretrained() if "." in name else []
    if not timm.is_model(name) or (tagged and name not in tagged):
        raise SlidebagError(unknown("encoder", name, [*BUILT_IN, *(tagged or timm.list_models())]))


def _describe(spec: Weights) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The architecture and its arguments. A hub repository states them in its config, with its normalisation."""
    check_name(spec.name)
    arguments = dict(spec.arguments or {})
    if not spec.name.startswith((HUB, "hf_hub:")):
        return spec.name, arguments, {}
    try:
        config, architecture, stated = load_model_config_from_hf(spec.name[len(HUB) :])
    except Exception as error:  # the hub client's errors share no base class
        raise _unavailable(spec, error) from error
    check_name(architecture)
    return architecture, stated | arguments, config


def _download(spec: Weights) -> dict[str, Any]:
    arguments: dict[str, Any] = spec.arguments or {}
    try:
        if spec.name in BUILT_IN:
            return load_state_dict_from_hf(_location(spec), weights_only=True)
        return timm.create_model(spec.name, pretrained=True, num_classes=0, **arguments).state_dict()
    except Exception as error:  # the hub client's errors share no base class
        raise _unavailable(spec, error) from error


def _location(spec: Weights) -> str:
    return BUILT_IN[spec.name].hub if spec.name in BUILT_IN else spec.name


def _unavailable(spec: Weights, error: Exception) -> SlidebagError:
    cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
    return NotDownloaded(
        f"The weights of '{spec.name}' ({_location(spec)}) could not be downloaded: {cause.rstrip('.')}. "
        "Run this once on a machine that reaches huggingface.co (after `hf auth login` if they are gated), or fetch "
        "the checkpoint yourself and name the file with `weights:` in the experiment (or with `--weights`)."
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        loaded = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, pickle.UnpicklingError, SafetensorError) as error:
        raise SlidebagError(
            f"{path} is damaged, or holds objects that could run code when loaded. Give a safetensors file, or a "
            "PyTorch checkpoint of plain tensors."
        ) from error
    if not isinstance(loaded, dict):
        raise SlidebagError(f"{path} holds a {type(loaded).__name__}, not named tensors. Give a state dict.")
    return loaded


def _load_strictly(model: torch.nn.Module, state: dict[str, Any], source: object, name: str) -> None:
    wanted = model.state_dict()
    faults = {
        "lacks": [key for key in wanted if key not in state and not key.endswith("num_batches_tracked")],
        "has the unknown tensors": [key for key in state if key not in wanted],
        "has other shapes for": [key for key in state if key in wanted and state[key].shape != wanted[key].shape],
    }
    if found := [f"{fault} {listing(keys, 3)}" for fault, keys in faults.items() if keys]:
        raise SlidebagError(
            f"{source} does not fit '{name}': it {'; '.join(found)}. Name the encoder that it was made for."
        )
    if broken := [key for key, value in state.items() if not value.isfinite().all()]:
        raise SlidebagError(f"{source} has NaN or infinite values in {listing(broken, 3)}. Give another checkpoint.")
    model.load_state_dict(wanted | state)

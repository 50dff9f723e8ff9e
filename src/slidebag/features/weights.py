"""Fetching an encoder's weights once, checking them strictly, and keeping them in one self-describing file."""

import pickle
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from slidebag.encoders.base import Encoder
from slidebag.encoders.names import stored_encoder
from slidebag.errors import SlidebagError, briefly, listing
from slidebag.features.low_rank import merged
from slidebag.files import content_hash, load_about, load_arrays
from slidebag.store.specs import Weights

Arrays = dict[str, np.ndarray]


def fetch_weights(spec: Weights, checkpoint: Path | None) -> tuple[Arrays, dict[str, Any]]:
    """The encoder's tensors, and all that is needed to rebuild it offline."""
    named, given = stored_encoder(spec.name, spec.plugin), dict(spec.arguments or {})
    encoder, arguments = named.resolved(given, downloads=not checkpoint)
    try:
        network = unloaded(encoder, arguments)
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not given:
            raise
        raise SlidebagError(f"'{spec.name}' does not take these `encoder_args`: {briefly(error)}.") from error
    own, size = encoder.input_format(network, arguments)
    if not spec.input_size and (doubt := encoder.doubt_about_size(network, arguments)):
        raise SlidebagError(
            f"'{spec.name}' {doubt}. Say what you mean with `input_size` (or --input-size); 224 is usual."
        )
    state = encoder.own_keys(_read(checkpoint) if checkpoint else named.pretrained(given), network)
    _load_strictly(network, state, checkpoint or f"The pretrained copy of '{spec.name}'", spec.name)
    if wanted := spec.input_size or encoder.input_size:
        with torch.no_grad():
            arguments, size = arguments | encoder.at_size(network, wanted), wanted
    arrays = {name: value.numpy() for name, value in network.state_dict().items()}
    about: dict[str, Any] = {"name": spec.name, "architecture": encoder.label, "arguments": arguments}
    about |= {"input_size": size, "pooling": spec.pooling or encoder.own_pooling(network), "options": encoder.options}
    about["mean"], about["std"] = spec.normalization or own
    return arrays, about | {"sha256": content_hash(arrays)} | ({"plugin": spec.plugin} if spec.plugin else {})


def unloaded(encoder: Encoder, arguments: dict[str, Any]) -> nn.Module:
    """Its network, to be loaded with `assign`. Where it can, its parameters take no memory and no random draws."""

    def hollow(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with register_module_parameter_registration_hook(hollow) if encoder.builds_blind else nullcontext():
        return encoder.build(arguments)


def load_weights(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """From a file of `fetch_weights`' results."""
    arrays, about = load_arrays(path), load_about(path)
    if content_hash(arrays) != about["sha256"]:
        raise SlidebagError(f"{path} has changed since it was written. Delete it, and it will be fetched again.")
    return arrays, about


def with_tuned(pretrained: Arrays, tuned: Arrays, source: Path) -> Arrays:
    """The fine-tuned tensors in their places. The rest are the pretrained ones themselves, and take no memory."""
    replaced = merged(pretrained, tuned)
    if not replaced or any(
        name not in pretrained or pretrained[name].shape != replaced[name].shape for name in replaced
    ):
        raise SlidebagError(f"{source} holds no weights that fit its encoder. Delete that run, and train again.")
    return pretrained | replaced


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


def _load_strictly(model: nn.Module, state: dict[str, Any], source: object, name: str) -> None:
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
    model.load_state_dict(
        wanted | {key: value.detach().to(wanted[key].dtype) for key, value in state.items()}, assign=True
    )

"""Fetching an encoder's weights once, checking them strictly, and keeping them in one self-describing file."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from slidebag.encoders.timm_models import stored_encoder
from slidebag.errors import SlidebagError, listing
from slidebag.files import content_hash, load_about, load_arrays
from slidebag.store.specs import Weights

Arrays = dict[str, np.ndarray]


def fetch_weights(spec: Weights, checkpoint: Path | None) -> tuple[Arrays, dict[str, Any]]:
    """The encoder's tensors, and all that is needed to rebuild it offline."""
    named, given = stored_encoder(spec.name, spec.plugin), dict(spec.arguments or {})
    encoder, arguments = named.resolved(given)
    try:
        network = encoder.build(arguments)
    except TypeError as error:
        if not given:
            raise
        raise SlidebagError(f"'{spec.name}' does not take these `encoder_args`: {error}.") from error
    state = encoder.own_keys(_read(checkpoint) if checkpoint else named.pretrained(given), network)
    _load_strictly(network, state, checkpoint or f"The pretrained copy of '{spec.name}'", spec.name)
    arrays = {name: value.numpy() for name, value in network.state_dict().items()}
    own, size = encoder.input_format(network, arguments)
    about: dict[str, Any] = {
        "name": spec.name,
        "architecture": encoder.label,
        "arguments": arguments,
        "input_size": size,
    }
    about["mean"], about["std"] = spec.normalization or own
    return arrays, about | {"sha256": content_hash(arrays)} | ({"plugin": spec.plugin} if spec.plugin else {})


def load_weights(path: Path, tuned: Arrays | None = None) -> tuple[Arrays, dict[str, Any]]:
    """From a file of `fetch_weights`' results, with any fine-tuned tensors laid over it."""
    arrays, about = load_arrays(path), load_about(path)
    if content_hash(arrays) != about["sha256"]:
        raise SlidebagError(f"{path} has changed since it was written. Delete it, and it will be fetched again.")
    if tuned is None:
        return arrays, about
    if not tuned:
        raise SlidebagError(f"The fine-tuned run on {path} holds no weights for it. Delete that run, and train again.")
    return arrays | tuned, about | {"sha256": content_hash(arrays | tuned)}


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

"""Low-rank adaptation (Hu et al., ICLR 2022): a frozen weight W acts as W + B A, and only A and B train.

W is (out, in), A is (r, in) and B, which starts at zero, is (out, r). A convolution's `in` includes its kernel.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from slidebag.errors import SlidebagError, require_extra

A, B = ".lora_A.default.weight", ".lora_B.default.weight"  # peft's names


def add_adapters(network: nn.Module, parameters: Iterable[nn.Parameter], rank: int) -> None:
    """To each linear layer and ungrouped convolution whose weight is among these parameters."""
    require_extra("peft", "`lora_rank`")
    from peft import LoraConfig, inject_adapter_in_model

    chosen = set(parameters)
    layers = [
        name
        for name, layer in network.named_modules()
        if type(layer) in (nn.Linear, nn.Conv2d) and getattr(layer, "groups", 1) == 1 and layer.weight in chosen
    ]
    if not layers:
        raise SlidebagError("The trainable blocks have no layer that `lora_rank` can adapt. Raise `trainable_blocks`.")
    exactly = "|".join(name.replace(".", r"\.") for name in layers)  # a list would match by suffix
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=exactly), network)


def merged(pretrained: dict[str, np.ndarray], tuned: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The tuned tensors, with each adapter added to its weight. Encoding thus costs no more, and needs no peft."""
    found = dict(tuned)
    for layer in [name.removesuffix(A) for name in tuned if name.endswith(A)]:
        if layer + B in tuned and (weight := pretrained.get(f"{layer}.weight")) is not None:
            a, b = (torch.from_numpy(found.pop(layer + part)).flatten(1) for part in (A, B))
            found[f"{layer}.weight"] = weight + (b @ a).numpy().reshape(weight.shape)
    return found

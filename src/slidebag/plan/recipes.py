"""The papers' shapes and optimisers: the default of every setting that an experiment leaves out."""

from typing import Any

from slidebag.errors import SlidebagError
from slidebag.plan.specs import Head, Training

_VIB_TRAINING = {
    "epochs": 50,
    "lr": 1e-4,
    "weight_decay": 1e-4,
    "optimizer": "adam",
    "betas": (0.9, 0.999),
    "schedule": "constant",
    "balanced": True,
    "patience": None,
}
_IBMIL_TRAINING = _VIB_TRAINING | {"betas": (0.5, 0.9), "schedule": "cosine", "balanced": False}
_TRANSMIL_TRAINING = _VIB_TRAINING | {"lr": 2e-4, "weight_decay": 1e-5, "optimizer": "lookahead_radam"}
_DTFD_TRAINING = _VIB_TRAINING | {"epochs": 20, "weight_decay": 5e-3, "schedule": "halfway"}
_STAGE2_TRAINING = _VIB_TRAINING | {
    "epochs": 30,
    "weight_decay": 1e-3,
    "optimizer": "adamw",
    "schedule": "steps",
    "balanced": False,
    "patience": 10,
}

# An aggregator takes exactly the settings in its entry. A size of None follows the feature width.
_DEFAULT: dict[str, dict[str, Any]] = {
    "mean": _IBMIL_TRAINING | {"loss": "bce", "width": None},
    "max": _IBMIL_TRAINING | {"loss": "bce", "width": None},
    "abmil": _IBMIL_TRAINING | {"loss": "bce", "width": None, "attention_width": None, "gated": False},
    "clam_sb": _VIB_TRAINING
    | {"loss": "ce", "width": 512, "attention_width": 256, "dropout": 0.25, "instance_weight": 0.1, "subtyping": False},
    "dsmil": _IBMIL_TRAINING | {"loss": "bce", "attention_width": 128},
    "transmil": _TRANSMIL_TRAINING | {"balanced": False, "loss": "bce", "width": 512, "landmarks": 256},
    "dtfd": _DTFD_TRAINING
    | {"balanced": False, "loss": "bce", "width": None, "attention_width": 128}
    | {"pseudo_bags": 4, "distillation": "maxmins"},
}
# Where the VIB paper differs.
_VIB: dict[str, dict[str, Any]] = {
    "mean": _VIB_TRAINING | {"loss": "ce", "width": 384},
    "max": _VIB_TRAINING | {"loss": "ce", "width": 384},
    "abmil": _VIB_TRAINING | {"loss": "ce", "width": 256, "attention_width": 256, "gated": True},
    "transmil": {"loss": "ce", "width": 384},
    "dtfd": {"loss": "ce", "width": 512, "distillation": "afs", "weight_decay": 1e-4, "epochs": 50},
}

DEFAULT_AGGREGATOR = "clam_sb"
# Each method's own settings.
METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "baseline": {},
    "vib": {"beta": 0.1, "prior": 0.1, "top_k": 512},
    "finetune": {"top_k": 512, "selection": "gate", "backbone_lr": 1e-5, "trainable_blocks": 1},
    "retrain": {},
    "ibmil": {"clusters": 8},
}
SHARED_DEFAULTS: dict[str, Any] = {
    "cohort": None,
    "encoder": "resnet18",
    "weights": None,
    "encoder_args": None,
    "normalization": None,
    "precision": "mixed",
    "stain": "none",
    "augment": "none",
    "seeds": 3,
    "decision": "argmax",
}


# Stages 1 and 2 train CLAM without its instance loss.
_WITHOUT_INSTANCE_LOSS = {"instance_weight": 0.0, "subtyping": False}


def defaults_of(method: str, stated: dict[str, Any]) -> dict[str, Any]:
    aggregator, recipe = stated.get("aggregator", DEFAULT_AGGREGATOR), stated.get("recipe", "default")
    values = _DEFAULT[aggregator] | (_VIB.get(aggregator, {}) if recipe == "vib" else {})
    return values | (_STAGE2_TRAINING if method == "finetune" else {}) | {"aggregator": aggregator, "recipe": recipe}


def settings_of(aggregator: str, method: str) -> set[str]:
    return set(_DEFAULT[aggregator]) - set(_WITHOUT_INSTANCE_LOSS if method in ("vib", "finetune") else ())


def aggregators_with(setting: str) -> list[str]:
    outside = " (outside stages 1 and 2)" if setting in _WITHOUT_INSTANCE_LOSS else ""
    return [name + outside for name, defaults in _DEFAULT.items() if setting in defaults]


def head_and_training(method: str, stated: dict[str, Any]) -> tuple[Head, Training]:
    values = {name: stated.get(name, default) for name, default in defaults_of(method, stated).items()}
    aggregator, _ = values.pop("aggregator"), values.pop("recipe")
    if aggregator == "clam_sb" and method in ("vib", "finetune"):
        values |= _WITHOUT_INSTANCE_LOSS
    if aggregator == "transmil" and values["width"] % 8:
        raise SlidebagError(f"transmil has 8 heads, so its `width` must be a multiple of 8, not {values['width']}.")
    training = Training(**{name: values.pop(name) for name in Training.model_fields})
    return Head(aggregator=aggregator, **values), training

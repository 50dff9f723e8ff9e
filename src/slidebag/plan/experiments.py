"""Resolving `from`: an experiment is a chain of stages, and a setting goes to the stages that it concerns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from slidebag.errors import SlidebagError, unknown
from slidebag.plan.config import Config
from slidebag.plan.encoders import definition_key
from slidebag.plan.recipes import DEFAULT_AGGREGATOR, METHOD_DEFAULTS, SHARED_DEFAULTS, defaults_of
from slidebag.plan.specs import Features, Head, Tiling, Training, Weights

MODEL_SETTINGS = {*Head.model_fields, "recipe"}
TRAINING_SETTINGS = set(Training.model_fields)
CHECKPOINT_SETTINGS = {"weights", "encoder_args", "normalization"}  # these describe one particular encoder
FOLLOWS = {"vib": ["baseline"], "finetune": ["vib"], "retrain": ["finetune"], "ibmil": ["baseline", "retrain"]}


@dataclass(frozen=True)
class Experiment:
    method: str
    stated: dict[str, Any]
    upstream: "Experiment | None" = None

    def __getitem__(self, name: str) -> Any:
        defaults = SHARED_DEFAULTS | METHOD_DEFAULTS[self.method] | {"aggregator": DEFAULT_AGGREGATOR}
        return self.stated.get(name, defaults.get(name))

    def setting(self, name: str) -> Any:
        """Its value, stated or by default, in the last stage that it concerns."""
        if name in MODEL_SETTINGS | TRAINING_SETTINGS:
            return self.stated.get(name, defaults_of(self.method, self.stated).get(name))
        if name in SHARED_DEFAULTS or name in METHOD_DEFAULTS[self.method]:
            return self[name]
        return self.upstream.setting(name) if self.upstream else None

    @property
    def stages(self) -> list["Experiment"]:
        return [*self.upstream.stages, self] if self.upstream else [self]

    @property
    def root(self) -> "Experiment":
        return self.upstream.root if self.upstream else self

    @property
    def prediction_top_k(self) -> int | None:
        """Stage 1's K is no part of its training, so one model serves every K."""
        return self["top_k"] if self.method == "vib" else None

    def features(self, tiling: Tiling, fingerprint: Callable[[Path], str]) -> Features:
        """Of its pretrained encoder."""
        checkpoint, scaling = self["weights"], self["normalization"]
        if checkpoint and not checkpoint.is_file():
            raise SlidebagError(f"The weights file {checkpoint} does not exist. Correct the path given for `weights`.")
        weights = Weights(
            name=self["encoder"],
            definition=definition_key(self["encoder"]),
            checkpoint=checkpoint and fingerprint(checkpoint),
            arguments=self["encoder_args"],
            normalization=scaling and (scaling.mean, scaling.std),
        )
        stain = None if self["stain"] == "none" else self["stain"]
        return Features(tiling=tiling, weights=weights, precision=self["precision"], stain=stain)

    def changed(self, changes: dict[str, Any]) -> "Experiment":
        """This experiment with other settings. Those that concern an earlier stage change that stage too."""
        own = {*MODEL_SETTINGS, *TRAINING_SETTINGS, *METHOD_DEFAULTS[self.method]}
        # IBMIL's dictionary comes from the same aggregator, trained the same way.
        passed = {name: value for name, value in changes.items() if name not in own or self._shares(name)}
        if not self.upstream and (strays := [name for name in passed if name not in SHARED_DEFAULTS]):
            owners = " or ".join(method for method, names in METHOD_DEFAULTS.items() if strays[0] in names)
            raise SlidebagError(f"`{strays[0]}` has no effect here: it needs `method: {owners}`.")
        stated = self.stated
        if changes.get("encoder", self["encoder"]) != self["encoder"]:
            stated = {name: value for name, value in stated.items() if name not in CHECKPOINT_SETTINGS}
        stated = stated | {name: value for name, value in changes.items() if name in own or name in SHARED_DEFAULTS}
        return replace(self, stated=stated, upstream=self.upstream and self.upstream.changed(passed))

    def _shares(self, name: str) -> bool:
        return self.method == "ibmil" and name in MODEL_SETTINGS | TRAINING_SETTINGS

    def followed_by(self, method: str) -> "Experiment":
        """The next stage, with the settings that it inherits."""
        if self.method not in FOLLOWS.get(method, []):
            parents = " or ".join(FOLLOWS.get(method, [method]))
            raise SlidebagError(f"`method: {method}` needs `from` to name a {parents} experiment, not a {self.method}.")
        if method == "finetune":
            stated = {name: value for name, value in self.stated.items() if name not in TRAINING_SETTINGS}
        else:
            stated = self.root.stated if method == "retrain" else self.stated
        return Experiment(method, stated, self)


def resolve(config: Config, name: str, chain: tuple[str, ...] = ()) -> Experiment:
    if name not in config.experiments:
        raise SlidebagError(
            (f"experiments.{chain[-1]}.from: " if chain else "") + unknown("experiment", name, config.experiments)
        )
    if name in chain:
        raise SlidebagError(f"experiments {' -> '.join([*chain, name])} inherit from each other. Remove one `from`.")
    entry = config.experiments[name]
    experiment = resolve(config, entry.parent, (*chain, name)) if entry.parent else Experiment("baseline", {})
    try:
        if entry.method not in (None, experiment.method):
            if not entry.parent:  # the baseline that it implies has the same settings
                own = METHOD_DEFAULTS[str(entry.method)]
                experiment = experiment.changed({key: value for key, value in entry.stated.items() if key not in own})
            experiment = experiment.followed_by(str(entry.method))
        experiment = experiment.changed(entry.stated)
    except SlidebagError as error:
        raise SlidebagError(f"experiments.{name}: {error}") from error
    if experiment["cohort"] is None:
        if len(config.cohorts) > 1:
            raise SlidebagError(f"experiments.{name}: there are several cohorts, so name one with `cohort`.")
        experiment = experiment.changed({"cohort": next(iter(config.cohorts))})
    if experiment["cohort"] not in config.cohorts:
        raise SlidebagError(f"experiments.{name}: {unknown('cohort', experiment['cohort'], config.cohorts)}")
    return experiment

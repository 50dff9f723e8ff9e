"""Resolving `from`: an experiment is a chain of stages, and a setting goes to the stages that it concerns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from slidebag.aggregators.base import AGGREGATORS, Aggregator
from slidebag.config.schema import OWN, Config, check_aggregator_settings
from slidebag.encoders.base import ENCODERS
from slidebag.encoders.names import encoder_named
from slidebag.encoders.timm_models import AnyTimmModel
from slidebag.errors import SlidebagError, unknown
from slidebag.methods.base import METHODS, Method, methods_giving
from slidebag.records import Strict, validated
from slidebag.store.specs import Choice, Features, Tiling, Training, Weights
from slidebag.targets.base import TARGETS, Target
from slidebag.targets.rules import Policy
from slidebag.transforms.base import AUGMENTATIONS, STAINS, Stain

# The settings that all stages have in common, with their defaults.
SHARED: dict[str, Any] = {
    "cohort": None,
    "encoder": ENCODERS.default.name,
    "weights": None,
    "encoder_args": None,
    "normalization": None,
    "pooling": None,
    "input_size": None,
    "selector": "none",
    "precision": "mixed",
    "stain": "none",
    **{name: field.default for stain in STAINS.values() for name, field in stain.model_fields.items()},
    "augment": "none",
    "seeds": 3,
    **Policy().model_dump(),
}
# These describe one particular encoder.
CHECKPOINT_SETTINGS = ("weights", "encoder_args", "normalization", "pooling", "input_size")


@dataclass(frozen=True)
class Stage:
    """A method, with what is stated about it, its aggregator and their training."""

    kind: type[Method]
    stated: dict[str, Any]
    target: type[Target] = TARGETS.default

    @cached_property
    def settings(self) -> dict[str, Any]:
        chosen: dict[str, Any] = {"aggregator": AGGREGATORS.default.name, "recipe": "default"} | self.stated
        defaults = AGGREGATORS[chosen["aggregator"]].defaults(chosen["recipe"]) | self.target.training
        epochs = (defaults | self.kind.training | chosen)["epochs"]
        return defaults | self.kind.training_for(epochs) | self.method.model_dump() | chosen

    @cached_property
    def method(self) -> Method:
        return validated(self.kind, _fields_of(self.kind, self.stated), f"method '{self.kind.name}'")

    @cached_property
    def aggregator(self) -> Aggregator:
        kind = AGGREGATORS[self.settings["aggregator"]]
        check_aggregator_settings(kind)
        return validated(kind, _fields_of(kind, self.settings) | self.overruled, f"aggregator '{kind.name}'")

    @property
    def overruled(self) -> dict[str, Any]:
        """The aggregator's options that the method or the target decides. Losses on single tiles need classes."""
        keeps = self.kind.tile_losses and self.target.has_classes
        return {} if keeps else AGGREGATORS[self.settings["aggregator"]].without_tile_losses

    @cached_property
    def training(self) -> Training:
        return validated(Training, _fields_of(Training, self.settings), f"aggregator '{self.settings['aggregator']}'")

    @property
    def loss(self) -> str:
        if (name := self.settings["loss"]) not in (losses := self.target.losses):
            where = f"aggregator '{self.settings['aggregator']}', with a {self.target.name} target"
            raise SlidebagError(f"{where}: {unknown('loss', name, losses)}")
        return name


def _fields_of(model: type[Strict], settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in model.model_fields if name in settings}


@dataclass(frozen=True)
class Experiment:
    shared: dict[str, Any] = field(default_factory=SHARED.copy)
    stages: tuple[Stage, ...] = (Stage(METHODS.default, {}),)

    def __getitem__(self, name: str) -> Any:
        """A setting's value, stated or by default, in the last stage that it concerns."""
        if name in self.shared:
            return self.shared[name]
        concerned = self._concerned(name)
        return self.stages[concerned[0]].settings.get(name) if concerned else None

    @property
    def last(self) -> Stage:
        return self.stages[-1]

    @property
    def upstream(self) -> Experiment | None:
        return Experiment(self.shared, self.stages[:-1]) if len(self.stages) > 1 else None

    @property
    def policy(self) -> Policy:
        return Policy(**_fields_of(Policy, self.shared))

    def for_target(self, kind: type[Target]) -> Experiment:
        """With that one's defaults. Any change of settings comes first."""
        return Experiment(self.shared, tuple(replace(stage, target=kind) for stage in self.stages))

    def with_settings(self, changes: dict[str, Any]) -> Experiment:
        shared, stated = dict(self.shared), [dict(stage.stated) for stage in self.stages]
        if changes.get("encoder", shared["encoder"]) != shared["encoder"]:
            shared |= dict.fromkeys(CHECKPOINT_SETTINGS)
        for name, value in changes.items():
            if name in shared:
                shared[name] = value
                continue
            if not (concerned := self._concerned(name)):
                methods = " or ".join(each.name for each in METHODS.values() if name in each.model_fields)
                raise SlidebagError(f"`{name}` has no effect here: it needs `method: {methods}`.")
            for number in concerned:
                stated[number][name] = value
        return Experiment(shared, tuple(Stage(old.kind, new) for old, new in zip(self.stages, stated, strict=True)))

    def _concerned(self, name: str) -> list[int]:
        """The stages that a setting goes to, last first.

        A method's option goes to the last stage of that method. Any other goes to the last stage of all, and on to
        those that it passes the setting to.
        """
        backwards = range(len(self.stages) - 1, -1, -1)
        if any(name in method.model_fields for method in METHODS.values()):
            return [number for number in backwards if name in self.stages[number].kind.model_fields][:1]
        first = next(number for number in backwards if not self.stages[number].kind.passes_on(name))
        return [number for number in backwards if number >= first]

    def followed_by(self, method: type[Method]) -> Experiment:
        if self.last.kind.gives not in method.takes:
            parents = methods_giving(*method.takes) or method.name
            raise SlidebagError(
                f"`method: {method.name}` needs `from` to name a {parents} experiment, not a {self.last.kind.name}."
            )
        stage = Stage(method, method.inherit([stage.stated for stage in self.stages]))
        return Experiment(self.shared, (*self.stages, stage))

    def features(self, tiling: Tiling, fingerprint: Callable[[Path], str]) -> Features:
        """Of its pretrained encoder."""
        encoder, checkpoint, scaling = encoder_named(self["encoder"]), self["weights"], self["normalization"]
        if checkpoint and not checkpoint.is_file():
            raise SlidebagError(f"The weights file {checkpoint} does not exist. Correct the path given for `weights`.")
        if checkpoint and not scaling and isinstance(encoder, AnyTimmModel) and encoder.is_bare:
            raise SlidebagError(
                f"{checkpoint} does not say how its images were normalised, and a wrong guess gives other features. "
                f"Set `normalization` (or --normalization): its mean and std, `imagenet`, or `{OWN}` for timm's of "
                f"'{encoder.label}'. Or name the encoder as `slidebag encoders` does, if it is there."
            )
        weights = Weights(
            name=self["encoder"],
            definition=encoder.definition(),
            plugin=encoder.plugin,
            checkpoint=checkpoint and fingerprint(checkpoint),
            arguments=self["encoder_args"],
            normalization=None if scaling in (None, OWN) else (scaling.mean, scaling.std),
            pooling=None if self["pooling"] == encoder.pooling else self["pooling"],
            input_size=None if self["input_size"] == encoder.input_size else self["input_size"],
        )
        stain = self.stain.choice if self.stain else None
        return Features(tiling=tiling, weights=weights, precision=self["precision"], stain=stain)

    @property
    def stain(self) -> Stain | None:
        kind = STAINS.get(self["stain"])
        return kind(**_fields_of(kind, self.shared)) if kind else None

    @property
    def augment(self) -> Choice | None:
        return None if self["augment"] == "none" else AUGMENTATIONS[self["augment"]]().choice


def resolve(config: Config, name: str, chain: tuple[str, ...] = ()) -> Experiment:
    if name not in config.experiments:
        raise SlidebagError(
            (f"experiments.{chain[-1]}.from: " if chain else "") + unknown("experiment", name, config.experiments)
        )
    if name in chain:
        raise SlidebagError(f"experiments {' -> '.join([*chain, name])} inherit from each other. Remove one `from`.")
    written = config.experiments[name]
    experiment = resolve(config, written.parent, (*chain, name)) if written.parent else Experiment()
    try:
        if written.method and (method := METHODS[written.method]) is not experiment.last.kind:
            if not written.parent:  # the baseline that it implies has the same settings
                common = {key: value for key, value in written.stated.items() if key not in method.model_fields}
                experiment = experiment.with_settings(common)
            experiment = experiment.followed_by(method)
        experiment = experiment.with_settings(written.stated)
    except SlidebagError as error:
        raise SlidebagError(f"experiments.{name}: {error}") from error
    if experiment["cohort"] is None:
        if len(config.cohorts) > 1:
            raise SlidebagError(f"experiments.{name}: there are several cohorts, so name one with `cohort`.")
        experiment = experiment.with_settings({"cohort": next(iter(config.cohorts))})
    if experiment["cohort"] not in config.cohorts:
        raise SlidebagError(f"experiments.{name}: {unknown('cohort', experiment['cohort'], config.cohorts)}")
    return experiment


def selector_of(config: Config, experiment: Experiment) -> Experiment | None:
    """The stage 1 that chooses a cascade's tiles: on the same cohort, and with its first seed alone."""
    if (name := experiment["selector"]) == SHARED["selector"]:
        return None
    if name not in config.experiments:
        raise SlidebagError(f"selector: {unknown('experiment', name, config.experiments)}")
    selector = resolve(config, name)
    if selector.last.kind.gives != "gate" or selector["selector"] != SHARED["selector"]:
        raise SlidebagError(
            f"selector: '{name}' must be an experiment with `method: {methods_giving('gate')}`, and with no "
            "`selector` of its own."
        )
    seeds = selector["seeds"]
    return selector.with_settings(
        {"cohort": experiment["cohort"], "seeds": 1 if isinstance(seeds, int) else [min(seeds)]}
    )

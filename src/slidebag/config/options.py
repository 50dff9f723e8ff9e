"""The settings that components own."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from pydantic import AfterValidator, ValidationError, create_model

from slidebag.aggregators.base import AGGREGATORS, VIB_TRAINING, Aggregator
from slidebag.components import Component, Registry
from slidebag.errors import raise_all, unknown
from slidebag.methods.base import METHODS
from slidebag.records import Strict
from slidebag.targets.base import TARGETS, Target
from slidebag.transforms.base import STAINS


def components_with_options() -> Iterator[type[Component]]:
    """One by one, so that an installed plug-in is imported only if no other component has the option."""
    yield from METHODS.values()
    yield from STAINS.values()
    yield from AGGREGATORS.values()


def owners(option: str) -> Iterator[type[Component]]:
    return (each for each in components_with_options() if option in each.model_fields)


def typed_option(option: str, value: Any) -> Any:
    """As the first of its owners that accepts it has it. The one that ends up with it checks it again."""
    errors = []
    for owner in owners(option):
        try:
            return getattr(_alone(owner, option).model_validate({option: value}), option)
        except ValidationError as error:
            errors.append(error)
    raise errors[0]


@cache
def _alone(owner: type[Component], option: str) -> type[Strict]:
    definition: dict[str, Any] = {option: (owner.model_fields[option].annotation, owner.model_fields[option])}
    return create_model(option, __base__=Strict, **definition)


def known_recipe(name: str) -> str:
    if name != "default" and not any(name in each.recipes for each in AGGREGATORS.values()):
        names = [recipe for each in AGGREGATORS.values() for recipe in each.recipes]
        raise ValueError(unknown("name", name, ["default", *names]))
    return name


def known_loss(name: str) -> str:
    if name not in (losses := [loss for each in TARGETS.values() for loss in each.losses]):
        raise ValueError(unknown("name", name, losses))
    return name


def known_figure(*kinds: str) -> AfterValidator:
    """Those, or one of a target's own."""

    def known(name: str) -> str:
        if name not in (names := [*kinds, *(kind for each in TARGETS.values() for kind in each.plots)]):
            raise ValueError(unknown("name", name, names))
        return name

    return AfterValidator(known)


def chosen_target(written: Any) -> Target:
    """Its `kind`, and the keys which that kind takes."""
    if not isinstance(written, dict | str):
        raise ValueError("give its `kind` and its columns, as in {kind: regression, column: age}.")
    options = dict(written) if isinstance(written, dict) else {"kind": written}
    kind = TARGETS[TARGETS.known(str(options.pop("kind", TARGETS.default.name)))]
    keys = ["kind", *(name for name in kind.model_fields if name not in Target.model_fields)]
    if strangers := [key for key in options if key not in keys]:
        raise ValueError(" ".join(unknown("key", key, keys) for key in strangers))
    return kind.model_validate(options)


def or_none(registry: Registry) -> AfterValidator:
    def known(name: str) -> str:
        if name != "none" and name not in registry:
            raise ValueError(unknown("name", name, ["none", *registry]))
        return name

    return AfterValidator(known)


def check_declaration(aggregator: type[Aggregator], other_settings: Collection[str]) -> None:
    """Refuse an option that would mean something else too, and a default that would reach nothing."""
    where, options = f"The aggregator '{aggregator.name}'", list(aggregator.model_fields)
    others: list[type[Component]] = [*METHODS.values(), *STAINS.values()]
    taken = {*other_settings, "outputs", *(name for each in others for name in each.model_fields)}
    raise_all(
        f"{where} has the option `{name}`, which is a setting of slidebag's own. Rename it or, for a default of the "
        "optimiser, put it in `training`."
        for name in options
        if name in taken
    )
    tables = [
        ("training", aggregator.training, [*VIB_TRAINING]),
        ("without_tile_losses", aggregator.without_tile_losses, options),
    ]
    tables += [("recipes", recipe, [*VIB_TRAINING, *options]) for recipe in aggregator.recipes.values()]
    raise_all(
        f"{where}, in `{title}`: {unknown('key', key, known)}"
        for title, table, known in tables
        for key in table
        if key not in known
    )

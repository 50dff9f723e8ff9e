"""A component owns its name, options, defaults, version and builder. A registry knows those of one kind by name.

Declaring a component imports no torch, so that planning needs none: its builder imports the code that does.
"""

import pkgutil
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from pydantic import ConfigDict

from slidebag.errors import SlidebagError, raise_all, unknown
from slidebag.records import Strict, validated
from slidebag.sources import module_sources, source_key
from slidebag.store.specs import Choice


class Component(Strict):
    """Its fields are its options."""

    model_config = ConfigDict(validate_default=True, defer_build=True)

    name: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when a change to the code changes the results
    is_default: ClassVar[bool] = False
    plugin: ClassVar[str | None] = None  # the content of the plug-in that defines it

    @property
    def choice(self) -> Choice:
        """Less the options that are None by default and left so. A new one of those thus changes no key."""
        fields, values = type(self).model_fields, self.model_dump(mode="json")
        return self.chosen_with(
            **{name: value for name, value in values.items() if (value, fields[name].default) != (None, None)}
        )

    @classmethod
    def chosen_with(cls, /, **options: Any) -> Choice:
        return Choice(
            name=cls.name, options=options, version=cls.version if cls.version > 1 else None, plugin=cls.plugin
        )


installed_sources: set[Path] = set()  # of the installed plug-ins imported so far


class Registry[Kind: Component](Mapping[str, type[Kind]]):
    """Built-in components are the classes in the modules of `package`, just as a plug-in's are those in its file.

    An installed package offers one as an entry point in `group`, which is imported only once its name is asked for.
    """

    def __init__(self, kind: str, base: type[Kind], package: str, group: str | None = None) -> None:
        self.kind, self.base, self.package, self.group = kind, base, package, group
        self.supplied: dict[str, type[Kind]] = {}  # by the plug-in files in use

    def defined_in(self, module: ModuleType) -> list[type[Kind]]:
        classes = [each for each in vars(module).values() if isinstance(each, type) and issubclass(each, self.base)]
        return [each for each in classes if each.__module__ == module.__name__ and "name" in vars(each)]

    @cached_property
    def built_in(self) -> dict[str, type[Kind]]:
        package = import_module(self.package)
        modules = [import_module(found.name) for found in pkgutil.iter_modules(package.__path__, f"{self.package}.")]
        return {each.name: each for module in modules for each in self.defined_in(module)}

    @cached_property
    def installed(self) -> dict[str, EntryPoint]:
        points = list(entry_points(group=self.group)) if self.group else []
        names = Counter([*self.built_in, *(point.name for point in points)])
        raise_all(
            f"The installed plug-in {point.value} offers the {self.kind} '{point.name}', but that name is taken. "
            "Rename it, or uninstall its package."
            for point in points
            if names[point.name] > 1
        )
        return {point.name: point for point in points}

    def __getitem__(self, name: str) -> type[Kind]:
        return self.built_in.get(name) or self.supplied.get(name) or _imported(self.installed[name], self.base)

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self.supplied or name in self.installed

    def __iter__(self) -> Iterator[str]:
        yield from self.built_in
        yield from self.supplied
        yield from (name for name in self.installed if name not in self.supplied)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @cached_property
    def default(self) -> type[Kind]:
        return next(each for each in self.built_in.values() if each.is_default)

    def known(self, name: str) -> str:
        """For validating a config."""
        if name not in self:
            raise ValueError(unknown("name", name, self))
        return name

    def exactly(self, name: str, plugin: str | None) -> type[Kind]:
        """The component that a result was made with. Other code under the same name would give other numbers."""
        if name in self and self[name].plugin == plugin:
            return self[name]
        if not plugin:
            raise SlidebagError(f"This slidebag has no built-in {self.kind} '{name}'. Upgrade it.")
        cause = "the one supplied has other content" if name in self else "none that defines it is supplied"
        raise SlidebagError(
            f"The {self.kind} '{name}' comes from a plug-in, but {cause}. Supply the plug-in as it was in training: "
            "install its package, or give its file to `--plugin` (in Python, to `plugins`)."
        )

    def chosen(self, choice: Choice) -> Kind:
        return validated(self.exactly(choice.name, choice.plugin), choice.options, f"{self.kind} '{choice.name}'")


@cache
def _imported(point: EntryPoint, base: type[Component]) -> Any:
    try:
        found = point.load()
    except Exception as error:  # the plug-in's own
        raise SlidebagError(f"The installed plug-in {point.value} fails to load: {error!r}. Repair it.") from error
    if not (isinstance(found, type) and issubclass(found, base) and getattr(found, "name", None) == point.name):
        raise SlidebagError(f"The entry point {point.value} must be a {base.__name__} class named '{point.name}'.")
    installed_sources.update(sources := module_sources(point.module))
    found.plugin = source_key(sources)
    return found

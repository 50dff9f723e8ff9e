"""Plug-in files: the user's own aggregators and encoders."""

import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType

from slidebag.aggregators.base import AGGREGATORS
from slidebag.components import Component, Registry, installed_sources
from slidebag.encoders.base import ENCODERS
from slidebag.errors import SlidebagError, is_explainable
from slidebag.sources import source_key

REGISTRIES: list[Registry] = [AGGREGATORS, ENCODERS]
PluginFiles = Iterable[str | PathLike[str]] | str | PathLike[str]
in_use: dict[str, Path] = {}  # each file, by its content


def use_plugins(paths: PluginFiles) -> list[type[Component]]:
    """Run these files, and let their components take the place of those from any earlier call."""
    in_use.clear()
    for registry in REGISTRIES:
        registry.supplied.clear()
    for path in (Path(each).expanduser() for each in ([paths] if isinstance(paths, str | PathLike) else paths)):
        content, module = _load(path)
        if content in in_use:
            continue
        in_use[content] = path
        found = [(registry, each) for registry in REGISTRIES for each in registry.defined_in(module)]
        if not found:
            raise SlidebagError(
                f"{path} defines no component. Subclass slidebag.Aggregator or slidebag.Encoder, with a line such as "
                "`name = 'mine'` that has no type annotation."
            )
        for registry, component in found:
            if not re.fullmatch(r"\w[\w.-]*", str(component.name), re.ASCII):
                raise SlidebagError(f"{path}: the name '{component.name}' names files. Use letters, digits and '_'.")
            if component.name in registry.built_in | registry.supplied:
                raise SlidebagError(f"{path}: there is already an {registry.kind} '{component.name}'. Rename yours.")
            component.plugin = content
            registry.supplied[component.name] = component
    return [each for registry in REGISTRIES for each in registry.supplied.values()]


def _load(path: Path) -> tuple[str, ModuleType]:
    """As with a script, the modules beside it can be imported."""
    if not path.is_file():
        raise SlidebagError(f"The plug-in {path} does not exist. Give the path of a Python file.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        content = source_key([path])
        module = ModuleType(f"slidebag_plugin_{content}")
        module.__file__ = str(path.absolute())
        sys.modules[module.__name__] = module
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))  # never from stale bytecode
    except Exception as error:  # the plug-in's own
        raise SlidebagError(_fault([path], error) or f"{path} is not a Python file: {error}. Correct it.") from error
    return content, module


@contextmanager
def blaming_plugins() -> Iterator[None]:
    """An error that arises in a plug-in is the user's to fix, and is shown with its line."""
    try:
        yield
    except Exception as error:
        if is_explainable(error) or not (fault := _fault([*in_use.values(), *installed_sources], error)):
            raise
        raise SlidebagError(fault) from error


def _fault(paths: Iterable[Path], error: Exception) -> str | None:
    files = {str(path.absolute()): path for path in paths}
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in files:
            cause = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".")
            return f"{files[frame.filename]}, line {frame.lineno}: {cause}. Correct the plug-in."
    return None

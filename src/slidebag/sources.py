"""The content of a plug-in: its own source, and that of the user's other modules that it imports."""

import ast
import sys
from contextlib import suppress
from importlib.util import decode_source, find_spec
from pathlib import Path

from slidebag.records import digest


def module_sources(module: str) -> list[Path]:
    """The source files of the whole package that holds this module."""
    name = module.partition(".")[0]
    spec = find_spec(name) if name not in sys.stdlib_module_names | {"slidebag", "__main__"} else None
    if spec and spec.submodule_search_locations:
        return [path for folder in spec.submodule_search_locations for path in Path(folder).rglob("*.py")]
    return [Path(spec.origin)] if spec and spec.origin and spec.origin.endswith(".py") else []


def source_key(files: list[Path]) -> str:
    """Installed libraries do not count, and neither do paths or line endings."""
    texts: dict[Path, str] = {}
    followed: set[str] = set()
    waiting = list(files)
    while waiting:
        if (path := waiting.pop().resolve()) not in texts:
            texts[path] = decode_source(path.read_bytes())
            names = _imports(texts[path]) - followed
            followed |= names
            waiting += [source for name in names if not _is_library(name) for source in module_sources(name)]
    return digest(sorted(texts.values()))


def _imports(source: str) -> set[str]:
    names = set()
    with suppress(SyntaxError):  # such a file cannot run, so it imports nothing
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - {"__main__"}


def _is_library(name: str) -> bool:
    spec = find_spec(name)
    places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
    return any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places if place)

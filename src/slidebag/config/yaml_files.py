"""Reading config files as they were typed, and laying them over each other."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from slidebag.errors import SlidebagError
from slidebag.store.paths import workflow_root

NULL, MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class _AsTyped(yaml.SafeLoader):
    """YAML would read `1.10` as 1.1, `0150` as 104 and `no` as false. Here the schema types each value."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (NULL, MERGE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Runs once for each mapping, before `<<` brings in keys that the mapping may restate."""
        if not hasattr(node, "checked"):
            node.checked, seen = True, set()  # type: ignore[attr-defined]
            for key in _as_text(key for key, _ in node.value):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise yaml.YAMLError(f"line {line} repeats the key '{key.value}'. Join the two entries into one.")
                seen.add(key.value)
        super().flatten_mapping(node)

    def construct_sequence(self, node: Any, deep: bool = False) -> list[Any]:
        _as_text(item for item in node.value if item.value in ("NULL", "Null"))
        return super().construct_sequence(node, deep)


def _as_text(nodes: Iterable[yaml.Node]) -> list[yaml.ScalarNode]:
    """A key or a list's item that is spelt NULL is a name, such as a label."""
    scalars = [node for node in nodes if isinstance(node, yaml.ScalarNode) and node.tag != MERGE]
    for node in scalars:
        node.tag = "tag:yaml.org,2002:str"
    return scalars


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        data = yaml.load(path.read_bytes(), _AsTyped)
    except (OSError, yaml.YAMLError) as error:
        raise SlidebagError(f"{path} cannot be read as a YAML config: {' '.join(str(error).split())}") from error
    if not isinstance(data, dict):
        raise SlidebagError(f"{path} is not a config: it must map `cohorts` and `experiments` to their entries.")
    return data


def with_includes(data: dict[str, Any], chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """`data` laid over the files that it includes: paths, or the names of the configs that come with slidebag."""
    data = dict(data)
    merged: dict[str, Any] = {}
    names = data.pop("include", [])
    for name in map(str, names if isinstance(names, list) else [names]):
        path = Path(name) if Path(name).suffix else workflow_root() / "config" / f"{name}.yaml"
        if path in chain:
            raise SlidebagError(f"{path} includes itself. Remove it from `include`.")
        merged = merge(merged, with_includes(read_yaml(path), (*chain, path)))
    return merge(merged, data)


def merge(base: Any, top: Any) -> Any:
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {key: merge(base.get(key), value) for key, value in top.items()}
    return top


def typed(value: Any) -> Any:
    """A number or a truth value as such, for the settings whose type no schema gives."""
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            pass
    return yaml.SafeLoader.bool_values.get(value.lower(), value)

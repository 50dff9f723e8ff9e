"""Resolving `from` among cohorts."""

from typing import Any

from slidebag.config.yaml_files import merge
from slidebag.errors import SlidebagError, unknown

SCHEMES = ("splits", "folds", "group_folds", "test_fraction", "holdout_center")  # each decides the split
OF_THE_TARGET = ("target", "classes", "relabel")


def with_parents(data: dict[str, Any], where: str) -> dict[str, Any]:
    """The config, with each cohort laid over its parent. Whatever is malformed is left for the schema to name."""
    if not isinstance(cohorts := data.get("cohorts"), dict):
        return data

    def resolved(name: str, chain: tuple[str, ...]) -> Any:
        own = cohorts[name]
        if not isinstance(own, dict) or not isinstance(parent := own.get("from"), str):
            return own
        if parent not in cohorts:
            raise SlidebagError(f"{where}: cohorts.{name}.from: {unknown('cohort', parent, map(str, cohorts))}")
        if parent in (chain := (*chain, name)):
            circle = " -> ".join([*chain, parent])
            raise SlidebagError(f"{where}: cohorts {circle} inherit from each other. Remove one `from`.")
        inherited = resolved(parent, chain)
        return merge(_handed_down(inherited, own), own) if isinstance(inherited, dict) else own

    return data | {"cohorts": {name: resolved(name, ()) for name in cohorts}}


def _handed_down(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """A child with a split or a target of its own takes nothing that describes its parent's."""
    left = set(SCHEMES) if child.keys() & SCHEMES else set()
    if left and child.keys() & SCHEMES <= {"folds", "group_folds"}:  # those two go together
        left -= {"folds", "group_folds"}
    columns, own_columns = (each if isinstance(each := side.get("columns"), dict) else {} for side in (parent, child))
    if "target" in child or "label" in own_columns:
        left |= set(OF_THE_TARGET)
        if "label" in columns:
            parent = parent | {"columns": {column: name for column, name in columns.items() if column != "label"}}
    return {key: value for key, value in parent.items() if key not in left}

"""Imports point one way, through the layers of docs/architecture.md, and each component is in one place."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from helpers import ROOT

from slidebag.aggregators.base import AGGREGATORS
from slidebag.encoders.base import ENCODERS
from slidebag.methods.base import METHODS
from slidebag.targets.base import TARGETS
from slidebag.transforms.base import AUGMENTATIONS, CORRUPTERS, STAINS

LAYERS = "errors dataset_names startup records sources files concurrency position progress devices colour"
LAYERS += " sampling naming store"
LAYERS += " components mil aggregators encoders transforms targets plugins slides features methods config cohorts graph"
LAYERS += " evaluation models report datasets steps workflow commands api cli __main__ __init__"


def imports():
    package = ROOT / "src" / "slidebag"
    paths = package.rglob("*.py")
    files = {
        ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__"): path for path in paths
    }
    graph = {}
    for name, path in files.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        named = {
            each for node in nodes for each in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        }
        graph[name] = {each.removeprefix("slidebag.") for each in named if each.startswith("slidebag.")} & files.keys()
    return graph


def test_imports_follow_the_layers():
    rank = {layer: number for number, layer in enumerate(LAYERS.split())}
    edges = [(name.split(".")[0], other.split(".")[0]) for name, others in imports().items() for other in others]
    assert len(edges) > 100
    assert {(layer, other) for layer, other in edges if rank[other] > rank[layer]} == set()
    assert not {("mil", "slides"), ("mil", "features")} & set(edges)


def test_no_import_cycle():
    graph = imports()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


# Ordinary words, and names that are also something else: a recipe, a rule, a compression and QuPath's key.
ALSO_MEANS = {
    "vib": "aggregators",
    "finetune": "graph workflow",
    "jpeg": "slides datasets",
    "mean": "features encoders",
}
ALSO_MEANS |= {"classification": "slides datasets"}


@pytest.mark.parametrize("registry", [AGGREGATORS, ENCODERS, METHODS, TARGETS, STAINS, AUGMENTATIONS, CORRUPTERS])
def test_a_components_name_stands_only_where_it_is_declared(registry):
    """Apart from the reader of earlier formats, which must know what those called things."""
    package = ROOT / "src" / "slidebag"
    files = [*package.rglob("*.py"), *package.rglob("*.jinja"), *(ROOT / "workflow/scripts").glob("*.py")]
    texts = {path: path.read_text() for path in files if path != package / "models/upgrade.py"}
    for name, component in registry.built_in.items():
        home = Path(sys.modules[component.__module__].__file__)
        exact = registry not in (AGGREGATORS, ENCODERS) or name in ("mean", "max")
        found = {path for path, text in texts.items() if re.search(f'"{name}"' if exact else rf"\b{name}\b", text)}
        own = {home, *home.parent.glob("*.py")} if home.name == "__init__.py" else {home}
        others = {path for path in found - own if not set(ALSO_MEANS.get(name, "").split()) & set(path.parts)}
        assert not others, name

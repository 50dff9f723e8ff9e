"""Imports point one way, through the layers of docs/architecture.md, and never in a circle."""

import ast
from graphlib import TopologicalSorter

from helpers import ROOT

LAYERS = "errors dataset_names startup files concurrency progress devices plan slides features mil vib ibmil"
LAYERS += " evaluation models report datasets steps commands cli __main__ __init__"


def imports():
    package = ROOT / "src" / "slidebag"
    files = {".".join(path.relative_to(package).with_suffix("").parts): path for path in package.rglob("*.py")}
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

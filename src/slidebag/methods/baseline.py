"""An aggregator on frozen features."""

from slidebag.methods.base import Method


class Baseline(Method):
    name = "baseline"
    is_default = True
    gives = "aggregator"
    keeps_embeddings = True

"""Whole models: an aggregator with whatever its method adds, built from a spec and applied to a slide."""

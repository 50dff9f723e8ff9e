"""Aggregators, their one contract and their one training loop. Knows bags of features, and nothing of slides."""

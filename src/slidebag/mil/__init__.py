"""The contract of an aggregator's network, and the one training loop. Knows bags, and nothing of slides."""

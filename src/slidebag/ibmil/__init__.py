"""Interventional bag MIL (Lin et al., CVPR 2023), for any aggregator."""

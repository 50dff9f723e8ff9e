"""Encoder fine-tuning through a variational information bottleneck (Li et al., CVPR 2023)."""

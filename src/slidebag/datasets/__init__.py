"""Data to run on: the synthetic demo slides."""

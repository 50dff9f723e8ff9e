"""Metrics, intervals and paired comparisons. The only code that sees test labels."""

"""Choosing k, the weighting and the metric by cross-validation."""

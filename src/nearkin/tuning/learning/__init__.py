"""Spaces learned from the targets: column weights, effects and projections."""

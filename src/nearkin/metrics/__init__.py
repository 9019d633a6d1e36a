"""Metrics: each has one reference distance, and a cheap geometry that bounds it."""

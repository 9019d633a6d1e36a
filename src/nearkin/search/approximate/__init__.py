"""Traversals that visit only the rows most likely to be near."""

"""Automatic mode: from a raw table to an ensemble of neighbour votes in learned embeddings."""

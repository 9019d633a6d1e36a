"""Automatic mode: from a raw table to an ensemble of neighbour predictors in learned embeddings."""

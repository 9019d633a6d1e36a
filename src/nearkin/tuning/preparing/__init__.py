"""From a raw table to coordinates: table, then features, then a space."""

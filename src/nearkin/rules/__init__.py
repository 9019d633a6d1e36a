"""Pure functions from neighbours to answers. None of them knows an index."""

"""From a table and a target to a model, an honest score, and what is wrong with the data."""

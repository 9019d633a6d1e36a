"""Indexes: arrays that answer `search(queries, params)`. Each sits beside its own kernel."""

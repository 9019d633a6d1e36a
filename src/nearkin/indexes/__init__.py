"""Indexes: immutable arrays that answer requests. `choose.build_index` picks one."""

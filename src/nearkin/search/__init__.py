"""Compiled traversals. Each bounds distances cheaply and offers rows to a shortlist."""

"""The vocabulary of a search: rows, its parameters, and the neighbours that it finds."""

"""What is wrong with some data, or with a model of it, and what to do about it."""

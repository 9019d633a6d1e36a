"""What the commands work out from a file: a model and its honest score, or rows alike and odd."""

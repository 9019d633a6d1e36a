"""A blend of votes in several spaces: how it predicts, and how it is chosen."""

"""The `nearkin` command.

A command's module declares its options and imports the rest only when it runs, so that `--help`
waits for neither NumPy nor pandas.
"""

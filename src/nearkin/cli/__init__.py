"""The `nearkin` command. `app.py` declares each subcommand, and says which module runs it."""

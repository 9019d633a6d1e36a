"""`python -m nearkin` is the `nearkin` command."""

import sys

from nearkin.cli.app import main

if __name__ == "__main__":
    sys.exit(main())

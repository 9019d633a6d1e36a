"""Race nearkin against its peers: `python -m benchmarks --help`."""

"""What every layer needs from the machine: memory, threads, and records of arrays."""

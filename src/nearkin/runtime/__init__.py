"""What every layer needs from the machine: a compiler, threads and memory."""

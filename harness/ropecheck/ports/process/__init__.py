"""Where a port runs: in a worker, in this process, as a command, or elsewhere."""

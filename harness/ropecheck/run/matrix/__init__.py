"""Many models against many ports: a grid of runs."""

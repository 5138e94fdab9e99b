"""Runs: taking cases through a port and the reference to a `Run`."""

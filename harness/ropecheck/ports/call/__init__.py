"""Calling a loaded port: its arguments, its buffers, and the checks on them."""

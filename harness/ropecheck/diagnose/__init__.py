"""Naming the fault in a port from its outputs. docs/diagnose.md describes the method."""

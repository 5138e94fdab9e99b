"""Observations from tensors that were saved, or that a test already has."""

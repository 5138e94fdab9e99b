"""Stored runs: their files, and what comparing, merging and lining them up shows."""

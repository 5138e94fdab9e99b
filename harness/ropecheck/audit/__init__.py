"""Auditing a whole model, as an engine runs it. docs/guides/audit.md gives the method."""

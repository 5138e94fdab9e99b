"""Auditing a whole model, as an engine runs it. docs/audit.md gives the method."""

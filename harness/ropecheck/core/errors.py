"""The exceptions that cross ropecheck's public boundary."""


class InputError(ValueError):
    """Bad usage or bad input. The message is one line that names the source and the cause."""


class Unsupported(Exception):
    """Raised by a port to decline a spec, dtype or position. The case is counted as skipped."""

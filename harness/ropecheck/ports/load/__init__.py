"""Loading a Python or C port into the process that will call it."""

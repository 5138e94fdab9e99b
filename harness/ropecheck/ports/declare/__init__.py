"""How a port says that it is called: its traits, its `--args` and its C header."""

"""One module for each engine. Each has `open_engine`, and imports its engine when it loads."""

"""ropecheck inside users' own tests: the assertions and the pytest plugin."""

"""What `mutants.py` works with: a port, its mutants, and models to try them on."""

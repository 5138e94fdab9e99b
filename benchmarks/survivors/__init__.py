"""Mutants of the oracle, the budget and the verdict. See __main__.py."""

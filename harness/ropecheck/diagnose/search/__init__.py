"""Step 3: the simplest known causes that reproduce what was measured."""

"""Step 5: what is left unexplained, how much a fault matters, and how to fix it."""

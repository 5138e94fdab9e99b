"""Step 1: calls that compare a port with itself, or find where it fails."""

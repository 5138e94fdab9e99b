"""Step 2: the pairing, and the cosines and sines, that a port applies."""

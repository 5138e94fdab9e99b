"""Taking a port through sequences of calls, and shrinking one that fails."""

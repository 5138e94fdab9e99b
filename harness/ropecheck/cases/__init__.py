"""Cases: their values, their files, and the ways they are made."""

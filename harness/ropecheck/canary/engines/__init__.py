"""The ways to get a canary's logits: a server, a Python function or a file."""

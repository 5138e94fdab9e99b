"""The canary: a tiny checkpoint whose logits show q·k for each pair, and reading it back."""

"""Writing a canary: its config, weights and tokenizer."""

"""Reading a model's attention weights, and checking the order of their rows."""

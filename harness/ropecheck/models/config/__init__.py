"""Reading a config in the style of transformers, or one that can be restated so."""

"""A canary in transformers, as a function from token ids to logits."""

import json


def in_transformers(directory, dtype="float32", **changes):
    """`changes` go into the config that transformers sees."""
    import torch
    import transformers

    config = json.loads((directory / "config.json").read_text("utf-8")) | changes
    model_class = getattr(transformers, config["architectures"][0])
    del config["model_type"]
    model, loaded = model_class.from_pretrained(
        directory,
        config=model_class.config_class(**config),
        dtype=getattr(torch, dtype),
        output_loading_info=True,
    )
    assert not [name for name in loaded["missing_keys"] if "visual" not in name]
    assert not loaded["unexpected_keys"]

    def logits(tokens):
        with torch.inference_mode():
            return model(torch.from_numpy(tokens)[None], use_cache=False, logits_to_keep=1).logits

    return logits

"""Every config that transformers 4.57 writes is read as that release reads it.

It needs that release, so it is run apart from the other tests:

    pytest tests/models/configs_transformers_4.py -s
"""

import importlib
import inspect
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from ropecheck import InputError
from ropecheck.models import load_model
from ropecheck.oracle import frequencies, magnitude

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}


def rotary_modules():
    """Each text config that has a theta, with the one rotary module of its model."""
    import transformers

    assert transformers.__version__.startswith("4.57.")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    for model_type, config_class in transformers.CONFIG_MAPPING.items():
        names = inspect.signature(config_class).parameters
        if "Vision" in config_class.__name__ or not {"rope_theta", "rotary_emb_base"} & {*names}:
            continue
        module = config_class.__module__.replace("configuration_", "modeling_")
        if ".deprecated." in module or not list(
            Path(inspect.getfile(config_class)).parent.glob("modeling_*")
        ):
            continue
        classes = [
            each
            for name, each in vars(importlib.import_module(module)).items()
            if name.endswith("RotaryEmbedding")
            and "Vision" not in name
            and "config" in inspect.signature(each).parameters
        ]
        if len(classes) == 1:
            yield model_type, config_class, classes[0]


def compare(config_class, rotary_class, keys):
    if (
        keys.get("rope_scaling")
        and "rope_scaling" not in inspect.signature(config_class).parameters
    ):
        return "unrunnable", "it takes no rope_scaling"
    try:
        config = config_class(**json.loads(json.dumps(keys)))
        if getattr(config, "head_dim", 0) is None:  # Its YaRN fails on a null head_dim.
            config.head_dim = config.hidden_size // config.num_attention_heads
        rotary = rotary_class(config=config)
        theirs, scale = rotary.inv_freq.numpy(), rotary.attention_scaling
        saved = json.loads(config.to_json_string())
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        return "unrunnable", repr(error)
    try:
        # Where layer types differ, the module that takes the plain config is the full layers'.
        spec = load_model(saved, part="text").specs[-1]
    except InputError as error:
        return "refused", str(error)
    ours = frequencies(spec)
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-5, atol=0):
        return "wrong", "frequencies"
    return ("same", "") if magnitude(spec) == pytest.approx(scale) else ("wrong", "magnitude")


@pytest.mark.parametrize(
    "keys",
    [{}, {"rope_scaling": None}, {"rope_theta": 54321.0, "rope_scaling": YARN}],
    ids=["default", "unscaled", "yarn"],
)
def test_a_saved_config_gives_that_releases_frequencies(keys):
    results = {name: compare(*classes, keys) for name, *classes in rotary_modules()}
    counts = Counter(status for status, _ in results.values())
    print(f"\n{len(results)} architectures: {dict(counts)}")
    for name, (status, reason) in results.items():
        if status != "same":
            print(f"  {status} {name}: {reason[:150]}")
    assert not counts["wrong"]
    assert counts["same"] > 40
    assert counts["refused"] <= 5

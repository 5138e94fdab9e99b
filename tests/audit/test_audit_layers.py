"""Each layer's rotation, as a function for `--engine` shows it."""

import numpy as np
import pytest
from simulated import CONFIG, cache_of, findings, layer_input, outcomes, rotated

from ropecheck.audit.driver import audit_model
from ropecheck.core.errors import InputError
from ropecheck.core.scalings import Linear
from ropecheck.models import load_model

WITHOUT_ROTATION = CONFIG | {"model_type": "smollm3", "no_rope_layers": [1, 1, 1, 0]}
SPEC = load_model(CONFIG).specs[0]


def audit(function, model=CONFIG, **settings):
    return audit_model(engine=function, model=model, **settings)


def everywhere(**changes):
    return cache_of(changes=dict.fromkeys(range(4), lambda spec: spec.replace(**changes)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_each_layer_has_a_result(dtype):
    run = audit(cache_of(dtype=dtype))
    assert [(case.name, case.layer, case.status) for case in run.cases] == [
        (f"layer {layer}", layer, "pass") for layer in range(4)
    ]
    assert (run.command, run.exit_status, str(run.contract)) == ("audit", 0, "rounding")
    assert "Not seen: q; the softmax scale; the magnitude and the order of Q and K" in run.notes[0]


def test_bfloat16_that_came_as_float32_is_judged_as_bfloat16():
    narrow = cache_of(dtype="bfloat16")
    run = audit(lambda positions: [keys.astype(np.float32) for keys in narrow(positions)])
    assert run.passed
    assert run.cases[0].description.startswith("bfloat16")


@pytest.mark.parametrize(
    "preset", ["gemma-3-1b", "deepseek-v2-lite", "qwen2.5-vl-7b", "phi-3-mini-128k", "pythia-70m"]
)
def test_a_right_engine_passes_on_a_published_model(preset):
    assert set(outcomes(audit(cache_of(preset), preset)).values()) == {"pass"}


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        ({"theta": 10000.0}, "theta-default"),
        ({"scaling": Linear(factor=2.0)}, "scaling-factor"),
        ({"pairing": "interleaved"}, "pairing"),
        ({"direction": -1}, "direction"),
    ],
)
def test_a_fault_in_every_layer_is_named_once(changes, finding):
    run = audit(everywhere(**changes))
    assert findings(run) == {"layers 0-3": [finding]}
    assert run.exit_status == 1


def test_one_wrong_layer_is_set_apart():
    run = audit(cache_of(changes={2: lambda spec: spec.replace(theta=10000.0)}))
    assert outcomes(run) == {"layers 0-1, 3": "pass", "layer 2": "fail"}
    assert findings(run) == {"layer 2": ["theta-default"]}


def test_layers_with_different_faults_each_get_their_own():
    changes = {1: lambda spec: spec.replace(theta=1e4), 3: lambda spec: spec.replace(direction=-1)}
    assert findings(audit(cache_of(changes=changes))) == {
        "layer 1": ["theta-default"],
        "layer 3": ["direction"],
    }


def test_a_fault_without_a_name_is_described_once():
    exponents = tuple(np.random.default_rng(0).uniform(0, 1, 32).tolist())
    assert findings(audit(everywhere(exponents=exponents))) == {"layers 0-3": ["unexplained"]}


def test_a_fault_at_the_end_of_the_context_alone_is_found():
    right = cache_of()
    assert audit(lambda positions: right(np.minimum(positions, 8190))).exit_status == 1


def test_a_layer_with_the_other_types_theta_is_named():
    local = load_model("gemma-3-1b").layers[0]
    run = audit(cache_of("gemma-3-1b", {5: lambda _: local}), "gemma-3-1b")
    assert findings(run) == {"layer 5 (full_attention)": ["theta-other-layer"]}


def test_a_layer_type_can_be_checked_alone():
    local = load_model("gemma-3-1b").layers[0]
    engine = cache_of("gemma-3-1b", {5: lambda _: local})
    run = audit(engine, "gemma-3-1b", layer_type="sliding_attention")
    assert run.passed
    assert "the layers other than sliding_attention" in run.notes[0]


def test_a_layer_that_should_not_rotate_is_held_to_that():
    assert outcomes(audit(cache_of(WITHOUT_ROTATION), WITHOUT_ROTATION)) == {
        "layers 0-2 (rope)": "pass",
        "layer 3 (no rotation)": "pass",
    }
    wrong = cache_of(WITHOUT_ROTATION, {3: lambda _: SPEC})
    assert findings(audit(wrong, WITHOUT_ROTATION)) == {
        "layer 3 (no rotation)": ["unwanted-rotation"]
    }


def test_a_layer_that_forgets_to_rotate_is_named():
    assert findings(audit(cache_of(changes={1: lambda _: None}))) == {
        "layer 1": ["layer-unrotated"]
    }


def test_an_mla_cache_may_hold_the_rotated_block_after_a_latent():
    heads = cache_of("deepseek-v2-lite")

    def latents(positions):
        latent = layer_input(99, 512, len(positions))
        return [np.concatenate((latent, keys[..., -64:]), axis=-1) for keys in heads(positions)]

    assert outcomes(audit(latents, "deepseek-v2-lite")) == {"layers 0-26": "pass"}


def quantised(function, layers, step):
    return lambda positions: [
        np.round(keys / step) * np.float32(step) if layer in layers else keys
        for layer, keys in enumerate(function(positions))
    ]


def test_a_finely_quantised_cache_passes_and_the_allowance_is_stated():
    run = audit(quantised(cache_of(), range(4), 0.011))
    assert outcomes(run) == {"layers 0-3": "pass"}
    assert "In layers 0-3 the input of the rotation is known only to within" in run.notes[-1]
    assert audit(quantised(everywhere(theta=10000.0), range(4), 0.011)).exit_status == 1


def test_a_layer_whose_input_is_not_known_is_unchecked_and_no_fault():
    coarse = quantised(cache_of(), {3}, 0.7)
    run = audit(coarse)
    assert outcomes(run) == {"layers 0-2": "pass", "layer 3": "skip"}
    assert run.exit_status == 0
    assert audit(coarse, complete=True).exit_status == 1
    assert audit(quantised(cache_of(), range(4), 0.7)).exit_status == 2


def test_a_rotation_that_changes_lengths_is_not_taken_for_noise():
    def wrong_sign(positions):
        x = layer_input(0, 64, len(positions))
        forth, back = (rotated(x, positions, SPEC.replace(direction=way)) for way in (1, -1))
        return [np.concatenate((back[..., :32], forth[..., 32:]), axis=-1)] * 4

    assert findings(audit(wrong_sign)) == {"layers 0-3": ["sine-sign"]}


def test_keys_that_are_not_finite_far_out_are_a_fault():
    right = cache_of()

    def overflowing(positions):
        is_far = (positions > 4000)[:, None, None]
        return [np.where(is_far, np.nan, keys) for keys in right(positions)]

    assert audit(overflowing).exit_status == 1


def test_a_layer_that_shows_nothing_is_unchecked():
    right = cache_of()

    def partly(positions):
        first, _, third, _ = right(positions)
        return [first, None, np.zeros_like(third)]

    assert outcomes(audit(partly)) == {"layer 0": "pass", "layers 1-3": "skip"}


def refusing(function, limit):
    def within_table(positions):
        if positions.max() >= limit:
            raise IndexError("past the table")
        return function(positions)

    return within_table


def test_a_short_table_is_named_and_the_positions_before_it_are_judged():
    run = audit(refusing(cache_of(), 2048))
    assert outcomes(run) == {"layers 0-3": "pass", "positions from 2048": "error"}
    assert findings(run) == {"positions from 2048": ["table-short"]}


def test_an_engine_need_not_extend_the_stated_context_by_a_linear_factor():
    linear = CONFIG | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}
    run = audit(refusing(cache_of(linear), 8192), linear)
    assert outcomes(run) == {"layers 0-3": "pass", "positions from 8192": "skip"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda positions: [None, None], "no key cache"),
        (lambda positions: None, "returned a NoneType"),
        (lambda positions: [np.ones((len(positions), 128))], "kv_heads, head_dim"),
        (lambda positions: [np.ones((len(positions), 2, 64), int)], "int64"),
        (lambda positions: [np.ones((len(positions), 2, 80))], "is --model the right one"),
    ],
)
def test_keys_that_do_not_fit_are_bad_input(function, message):
    with pytest.raises(InputError, match=message):
        audit(function)

"""Each layer's rotation, as a function for `--engine` shows it."""

import ml_dtypes
import numpy as np
import pytest
from simulated import CONFIG, cache_of, findings, layer_input, outcomes, rotated

from ropecheck.audit.driver import audit_model
from ropecheck.audit.plan import choose_positions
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
    assert run.scope == ("keys only", "no magnitude", "no order of Q and K", "no sequences")


def test_the_scope_names_what_the_model_has_beyond_its_text_rotation():
    run = audit(cache_of(), model=CONFIG | {"vision_config": {"hidden_size": 64}})
    assert run.passed
    assert "text model only" in run.scope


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
    assert "sliding_attention layers only" in run.scope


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


def stored_as(function, name):
    """As a cache of this format gives the keys back."""

    def in_blocks(keys, largest_code):
        blocks = keys.reshape(-1, 32)
        peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
        scales = (peaks / -largest_code).astype(np.float16).astype(np.float32)
        codes = np.round(blocks / scales).clip(-largest_code, 7 if largest_code == 8 else 127)
        return (codes * scales).reshape(keys.shape)

    store = {
        "e4m3": lambda keys: keys.astype(ml_dtypes.float8_e4m3fn).astype(np.float32),
        "q8_0": lambda keys: in_blocks(keys, 127),
        "q4_0": lambda keys: in_blocks(keys, 8),
    }[name]
    return lambda positions: [store(keys) for keys in function(positions)]


@pytest.mark.parametrize("name", ["e4m3", "q8_0", "q4_0"])
def test_a_quantised_cache_passes_and_a_lost_theta_in_it_is_named(name):
    assert audit(stored_as(cache_of(), name)).outcome == "PASS"
    lost = findings(audit(stored_as(everywhere(theta=10000.0), name)))
    assert lost in ({"layers 0-3": ["theta"]}, {"layers 0-3": ["theta-default"]})


def test_a_slowest_pair_ten_percent_off_is_found_in_bfloat16():
    model = CONFIG | {"rope_theta": 1e5}
    exponents = np.arange(32) / 32
    exponents[-1] -= np.log(1.1) / np.log(1e5)
    changes = {2: lambda spec: spec.replace(exponents=tuple(exponents.tolist()))}
    assert set(findings(audit(cache_of(model, changes, "bfloat16"), model))) == {"layer 2"}


DAMAGE = {
    "random numbers": lambda keys: np.random.default_rng(1).standard_normal(keys.shape, np.float32),
    "NaN": lambda keys: keys * np.nan,
    "zeros": np.zeros_like,
    "a gain": lambda keys: keys * np.float32(1.2),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_in_most_layers_is_a_fault_and_no_noise(damage):
    def damaged(positions):
        first, *others = cache_of()(positions)
        is_far = (positions >= 2048)[:, None, None]
        return [first, *(np.where(is_far, DAMAGE[damage](keys), keys) for keys in others)]

    run = audit(damaged, diagnose=False)
    assert outcomes(run) == {"layer 0": "pass", "layers 1-3": "fail"}
    assert audit(damaged, max_position=2048).outcome == "PASS"


@pytest.mark.parametrize(
    "is_wrong",
    [
        lambda at: (at > 2) & (at % 2 == 0),
        lambda at: at % 256 == 0,
        lambda at: at == 4095,
        lambda at: (at >= 5120) & (at < 5376),
    ],
    ids=["even", "chunk starts", "before a power of two", "one thirty-second"],
)
def test_a_fault_at_some_positions_only_is_found(is_wrong):
    right = cache_of()
    run = audit(
        lambda positions: right(np.where(is_wrong(positions), 0, positions)), diagnose=False
    )
    assert run.outcome == "FAIL"


@pytest.mark.parametrize("end", [2, 7, 100, 8192, 10_485_760])
def test_the_positions_reach_every_part_of_the_context_and_depend_on_the_seed_alone(end):
    positions = choose_positions(end, [], 1, seed=0)
    assert (positions[0], positions[-1]) == (0, end - 1)
    assert len(set(positions * 32 // end)) == min(32, end)
    assert np.array_equal(positions, choose_positions(end, [], 1, seed=0))
    assert end < 100 or not np.array_equal(positions, choose_positions(end, [], 1, seed=1))


def test_a_rotation_that_changes_lengths_is_not_taken_for_noise():
    def wrong_sign(positions):
        x = layer_input(0, 64, len(positions))
        forth, back = (rotated(x, positions, SPEC.replace(direction=way)) for way in (1, -1))
        return [np.concatenate((back[..., :32], forth[..., 32:]), axis=-1)] * 4

    assert findings(audit(wrong_sign)) == {"layers 0-3": ["sine-sign"]}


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
    assert (run.outcome, run.cases[-1].scope_flags) == ("INCOMPLETE", "--max-position 8192")
    assert audit(refusing(cache_of(linear), 8192), linear, max_position=8192).outcome == "PASS"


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

"""Keys whose input is unknown but repeats: what is noise, and what is a fault."""

import numpy as np
import pytest
from outputs import exact, normal, with_drift
from quantisers import quantised

from rope_ports.production import KERNELS
from ropecheck import RopeSpec
from ropecheck.core.contract import ROUNDING
from ropecheck.core.storage import Storage, undo_hadamard
from ropecheck.judge import is_rounding, judge
from ropecheck.judge.elements import worst_elements
from ropecheck.judge.repeated_input import UnknownInput, observe_repeated

pytestmark = pytest.mark.filterwarnings("error")
SPEC = RopeSpec(head_dim=64, rotary_dim=64, theta=1e5)
# A prefill, and a spread over the context.
POSITIONS = np.concatenate([np.arange(100), np.arange(1, 65) * 127])
STORAGES = [
    *(Storage(form) for form in ("e4m3", "e5m2", "int8", "q8_0", "q4_0")),
    *(Storage(form, hadamard=64) for form in ("q8_0", "q4_0")),
]
VALUES = np.ones((len(POSITIONS), 1, 8))


def keys(port=exact, dtype="float32", spec=SPEC, ids=None, seed=0, positions=POSITIONS):
    ids = np.zeros(len(positions), int) if ids is None else ids
    x = normal(ids.max() + 1, 3, spec, dtype, seed)[ids]
    return port(x[:, :0], x, positions, spec)[1]


def kept_in(storage, k):
    mixed = quantised(undo_hadamard(k, storage.hadamard), storage.format)
    return undo_hadamard(mixed, storage.hadamard)


def judged(k, **options):
    return judge(observe_repeated(SPEC, POSITIONS, {"k": k}, **options), ROUNDING)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", ["flashinfer", "ggml_cpu", "mlx_lm", "shifted_everywhere"])
def test_production_arithmetic_is_no_fault(name, dtype):
    for ids in (None, np.arange(len(POSITIONS)) % 23):
        k = keys(KERNELS[name], dtype, ids=ids).astype(np.float32)
        found = judged(k, token_ids=ids, exact_input=True)
        assert (found.verdict, found.unchecked) == ("match", 0)


@pytest.mark.parametrize("storage", STORAGES, ids=str)
def test_a_quantised_cache_passes_and_a_wrong_theta_in_it_fails(storage):
    for seed, ids in enumerate((None, np.arange(len(POSITIONS)) % 23)):
        options = {"storage": storage if storage.hadamard else None, "token_ids": ids}
        right = judged(kept_in(storage, keys(ids=ids, seed=seed)), **options)
        assert right.verdict == "match"
        assert right.unchecked < right.scored / 2
        wrong = keys(spec=SPEC.replace(theta=1.01e5), ids=ids, seed=seed)
        assert judged(kept_in(storage, wrong), **options).verdict == "fault"


@pytest.mark.parametrize("storage", STORAGES, ids=str)
@pytest.mark.parametrize(
    "spoil", [np.zeros_like, lambda k: k * 1.2, lambda k: k[::-1, ::-1], lambda k: k * 1e20]
)
def test_one_wrong_token_in_a_quantised_cache_is_a_fault(storage, spoil):
    k = keys()
    k[120] = spoil(k[120])
    found = judged(kept_in(storage, k) if np.abs(k).max() < 99 else k, storage=storage)
    assert (found.verdict, found.first_failing) == ("fault", POSITIONS[120])


@pytest.mark.parametrize("steps", ["result", "products"])
@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_a_slowest_pair_a_tenth_off_is_found_in_bfloat16(factor, steps):
    found = judged(keys(with_drift(31, factor, narrow=steps), "bfloat16"), values=VALUES)
    assert (found.over, found.bias.kind, found.bias.pair) == (0, "drift", 31)
    assert found.bias.size == pytest.approx(factor - 1, abs=0.02)


def noisy(share):
    """Keys and values of inputs that each differ from the first by that share."""
    x = normal(1, 3, SPEC) + share * normal(len(POSITIONS), 3, SPEC, seed=1)
    values = VALUES + share * np.random.default_rng(2).standard_normal(VALUES.shape)
    return exact(x[:, :0], x, POSITIONS, SPEC)[1], values


@pytest.mark.parametrize("share", [1e-5, 1e-3, 1e-2])
def test_noise_is_allowed_only_as_far_as_the_values_show_it(share):
    k, values = noisy(share)
    assert judged(k, values=values).holds
    assert judged(k).holds
    assert not judged(k, values=VALUES).holds
    assert not judged(k, values=values, exact_input=True).holds


@pytest.mark.parametrize("has_values", [True, False])
@pytest.mark.parametrize("rows", [slice(120, None), slice(0, 1)])
@pytest.mark.parametrize(
    "spoil",
    [
        np.zeros_like,
        lambda k: k * 1.2,
        lambda k: k * np.nan,
        lambda k: normal(len(k), 3, SPEC, seed=9),
    ],
)
def test_a_wrong_key_is_never_taken_for_noise(spoil, rows, has_values):
    k, values = noisy(1e-2)
    k[rows] = spoil(k[rows])
    assert judged(k, values=values if has_values else None).verdict == "fault"


def test_what_cannot_be_judged_says_why():
    k, values = noisy(0.3)
    for unknown, why in (
        (observe_repeated(SPEC, POSITIONS, {"k": k}, values=values), "changes with the position"),
        (observe_repeated(SPEC, POSITIONS, {"k": k}, keeps_lengths=False), "changes with the"),
        (observe_repeated(SPEC, POSITIONS, {"k": k}, token_ids=POSITIONS), "no token occurs"),
        (observe_repeated(SPEC, POSITIONS, {"k": k * 0}), "zero at every position"),
    ):
        assert isinstance(unknown, UnknownInput)
        assert why in unknown.reason


def test_positions_are_distances_from_the_first_token_with_each_id():
    ids, positions = np.array([7, 8, 9, 8, 7]), np.array([3, 4, 5, 60, 70])
    k = keys(ids=ids, positions=positions)
    observation = observe_repeated(SPEC, positions, {"k": k}, token_ids=ids)
    assert observation.positions.tolist() == [0, 0, 56, 67]
    assert observation.repeats.origins.tolist() == [3, 4, 4, 3]
    assert is_rounding(observation)
    k[3] *= 2
    found = judge(observe_repeated(SPEC, positions, {"k": k}, token_ids=ids), ROUNDING)
    assert (found.first_failing, worst_elements(found.leads)[0].position) == (60, 60)


def test_an_angle_that_float32_has_lost_far_out_is_no_gain():
    positions = np.append(0, 2**20 - np.arange(40))
    k = keys(KERNELS["flashinfer"], positions=positions)
    assert is_rounding(observe_repeated(SPEC, positions, {"k": k}, exact_input=True))

"""What only a whole engine shows: its own positions, its cache, q and the softmax scale."""

import numpy as np
import pytest
from simulated import CONFIG, Simulated, findings, outcomes, rotated

from ropecheck import oracle
from ropecheck.audit import driver
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported
from ropecheck.models import load_model

TWO_LAYERS = CONFIG | {"num_hidden_layers": 2}
SPEC = load_model(TWO_LAYERS).specs[0]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
WAYS = (
    *("prefill", "decoding", "cache after decoding", "packed sequences", "chunked prefill"),
    *("left-padded batch", "prefix reuse", "context shift"),
)


def indices(schedule):
    return np.arange(schedule.tokens)


def only_if(is_affected, wrong):
    return lambda schedule: wrong(schedule) if is_affected(schedule) else schedule.positions()


NUMBERINGS = {
    "prefill": only_if(
        lambda s: s.prompt > 256, lambda s: np.r_[np.arange(s.prompt) % 256, s.prompt : s.tokens]
    ),
    "decoding": only_if(lambda s: s.decoded > 2, lambda s: np.minimum(indices(s), s.prompt)),
    "chunked prefill": only_if(lambda s: s.chunk < s.prompt, lambda s: indices(s) % s.chunk),
    "left-padded batch": lambda s: s.positions() + s.padding,
    "packed sequences": only_if(lambda s: s.packed, indices),
    "prefix reuse": only_if(lambda s: s.resumed, indices),
    "context shift": only_if(lambda s: s.shifts_context, indices),
}


@pytest.fixture
def audit(monkeypatch):
    def run(model=TWO_LAYERS, engine=None, settings=None, **options):
        engine = engine or Simulated(model=model, **options)
        monkeypatch.setattr(driver, "open_engine", lambda *_, **__: engine)
        return driver.audit_model(engine=print, model=model, **settings or {})

    return run


@pytest.mark.parametrize("noise", [0, 1e-5, 1e-2])
def test_right_positions_pass_though_the_later_layers_inputs_drift(audit, noise):
    run = audit(noise=noise)
    names = ["layers 0-1", *(f"{way}: layers 0-1" for way in (*WAYS, "softmax scale"))]
    assert outcomes(run) == dict.fromkeys(names, "pass")
    assert run.outcome == "PASS"


def test_inputs_that_drift_too_far_leave_the_audit_incomplete(audit):
    run = audit(noise=3.0)
    assert outcomes(run)["prefill: layer 0"] == "pass"
    assert outcomes(run)["prefill: layer 1"] == "skip"
    assert run.outcome == "INCOMPLETE"


@pytest.mark.parametrize("noise", [0, 1e-2])
@pytest.mark.parametrize("way", NUMBERINGS)
def test_wrong_positions_are_named_in_their_way_of_feeding(audit, way, noise):
    run = audit(numbering=NUMBERINGS[way], noise=noise)
    assert findings(run) == {f"{way}: layers 0-1": ["own-positions"]}


def test_the_finding_gives_the_first_wrong_positions(audit):
    run = audit(numbering=NUMBERINGS["prefill"])
    (finding,) = next(case for case in run.cases if case.failed).findings
    assert finding.message.endswith("the positions 0, 1, 2, …, not 256, 257, 258, …")


def test_a_position_that_stops_at_a_far_window_is_found(audit):
    run = audit(numbering=lambda s: np.minimum(s.positions(), 2046), windows=(2047,))
    assert findings(run) == {"decoding past 2047: layers 0-1": ["own-positions"]}


def test_keys_that_are_rotated_again_in_the_cache_are_named(audit):
    def again(keys, schedule):
        return rotated(keys, indices(schedule), SPEC) if schedule.decoded > 2 else keys

    named = {"cache after decoding: layers 0-1": ["cache-rotated-again"]}
    assert findings(audit(in_cache=again)) == named


def test_a_shift_that_applies_the_magnitude_again_is_named(audit):
    model = TWO_LAYERS | {"rope_scaling": YARN}
    m = np.float32(oracle.magnitude(load_model(model).specs[0]))

    def again(keys, schedule):
        is_old = schedule.shifts_context & (indices(schedule) < schedule.prompt)
        return np.where(is_old[:, None, None], keys * m, keys)

    named = {"context shift: layers 0-1": ["magnitude-reapplied"]}
    assert findings(audit(model, in_cache=again)) == named
    narrowed = audit(model, in_cache=again, settings={"skip": "context shift"})
    assert narrowed.outcome == "PASS"
    assert "no context shift" in narrowed.scope


@pytest.mark.parametrize("damage", [np.nan, 0.0, 1.2])
def test_a_damaged_cache_is_a_fault_and_no_noise(audit, damage):
    def damaged(keys, schedule):
        return np.where((indices(schedule) >= 300)[:, None, None], keys * np.float32(damage), keys)

    assert set(findings(audit(in_cache=damaged, settings={"diagnose": False}))) == {
        "cache after decoding: layers 0-1"
    }


def test_sequences_stay_within_the_scope_and_say_what_was_left_out(audit):
    engine = Simulated(model=TWO_LAYERS, windows=(128, 4096))
    run = audit(engine=engine, settings={"max_position": 5000, "max_tokens": 200})
    assert max(schedule.tokens for schedule in engine.schedules) == 200
    assert outcomes(run)["decoding past 128: layers 0-1"] == "pass"
    assert {"positions below 5000", "no decoding past 4096"} <= set(run.scope)


def test_an_unrotated_q_is_named(audit):
    assert findings(audit(rotates_q=False)) == {"layers 0-1": ["q-unrotated"]}


def test_a_wrong_softmax_scale_is_named(audit):
    assert findings(audit(scale=1 / 64)) == {"softmax scale: layers 0-1": ["softmax-scale"]}


def test_an_engine_that_ignores_given_positions_is_not_said_to_lack_a_rotation(audit):
    engine = Simulated(model=TWO_LAYERS)
    engine.sequence, alone = Simulated(model=TWO_LAYERS).sequence, engine.alone
    engine.alone = lambda positions, length: alone(0 * positions, length)
    run = audit(engine=engine)
    assert (outcomes(run)["layers 0-1"], outcomes(run)["prefill: layers 0-1"]) == ("skip", "pass")
    assert run.outcome == "INCOMPLETE"


def test_positions_that_the_engine_cannot_be_taken_to_need_the_users_word(audit):
    run = audit(reach=1000)
    (skip,) = (case for case in run.cases if case.status == "skip")
    assert (skip.name, skip.scope_flags) == ("positions from 1000", "--max-position 1000")
    assert run.outcome == "INCOMPLETE"
    assert audit(reach=1000, settings={"max_position": 1000}).outcome == "PASS"


@pytest.mark.parametrize(
    ("is_affected", "error", "outcome", "phrase"),
    [
        (lambda s: True, Unsupported("it has none"), "PASS", "no prefill"),
        (lambda s: s.padding, Unsupported("it has none"), "PASS", "no left-padded batch"),
        (lambda s: s.packed, Unsupported("it has none"), "PASS", "no packed sequences"),
        (lambda s: s.dropped, Unsupported("it has none"), "PASS", "no context shift"),
        (lambda s: s.padding, PortFailure("raised", "raised"), "INCOMPLETE", None),
        (lambda s: s.chunk == 32, PortFailure("raised", "raised"), "INCOMPLETE", None),
        (lambda s: s.decoded > 2, PortFailure("raised", "raised"), "INCOMPLETE", None),
        (lambda s: s.padding, PortFailure("crashed", "crashed"), "FAIL", None),
    ],
)
def test_a_way_of_feeding_may_be_missing_refused_or_fatal(
    audit, is_affected, error, outcome, phrase
):
    def numbering(schedule):
        if is_affected(schedule):
            raise error
        return schedule.positions()

    run = audit(numbering=numbering)
    assert run.outcome == outcome
    assert phrase is None or phrase in run.scope


def test_a_way_of_feeding_that_raised_can_be_taken_out_of_the_scope(audit):
    def numbering(schedule):
        if schedule.padding:
            raise PortFailure("raised", "raised")
        return schedule.positions()

    flags = {case.scope_flags for case in audit(numbering=numbering).cases}
    assert flags == {None, "--skip 'left-padded batch'"}
    assert audit(numbering=numbering, settings={"skip": ("left-padded batch",)}).outcome == "PASS"


@pytest.mark.parametrize("given", [{"has_cache": False}, {"settings": {"max_position": 64}}])
def test_a_way_of_feeding_that_was_never_tried_is_named(audit, given):
    assert {"no chunked prefill", "no context shift"} <= set(audit(**given).scope)


def test_progress_counts_every_token_that_is_fed(monkeypatch):
    engine, reports = Simulated(model=TWO_LAYERS, one_by_one=True), []
    monkeypatch.setattr(driver, "open_engine", lambda *_, **__: engine)
    settings = driver.settings_for(driver.AUDIT)
    driver.run_audit(None, print, TWO_LAYERS, settings, lambda *report: reports.append(report))
    done, total = zip(*reports, strict=True)
    assert done == tuple(sorted(done))
    assert (
        done[0] <= 16 < sum(schedule.tokens for schedule in engine.schedules) < done[-1] == total[0]
    )

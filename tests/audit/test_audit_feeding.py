"""What only a whole engine shows: its own positions, q and the softmax scale."""

import pytest
from simulated import CONFIG, Simulated, findings, outcomes

from ropecheck.audit import driver
from ropecheck.core.calls import PortFailure
from ropecheck.core.errors import Unsupported

WAYS = ("prefill", "decoding", "chunked prefill", "left-padded batch")
NUMBERINGS = {
    "decoding": lambda schedule: [*range(schedule.prompt), *[schedule.prompt] * schedule.decoded],
    "chunked prefill": lambda schedule: [
        at % schedule.chunk if at < schedule.prompt else at
        for at in range(schedule.prompt + schedule.decoded)
    ],
    "left-padded batch": lambda schedule: [
        schedule.padding + at for at in range(schedule.prompt + schedule.decoded)
    ],
}


@pytest.fixture
def audit(monkeypatch):
    def run(engine, **settings):
        monkeypatch.setattr(driver, "open_engine", lambda *_, **__: engine)
        return driver.audit_model(engine=print, model=CONFIG, **settings)

    return run


@pytest.mark.parametrize("noise", [0, 1e-5, 1e-2, 0.1])
def test_right_positions_pass_however_rough_the_later_layers_are(audit, noise):
    run = audit(Simulated(noise=noise), complete=True)
    names = ["layers 0-3", *(f"{way}: layers 0-3" for way in (*WAYS, "softmax scale"))]
    assert outcomes(run) == dict.fromkeys(names, "pass")
    assert run.passed


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("way", NUMBERINGS)
def test_wrong_positions_are_named_in_their_way_of_feeding(audit, way, noise):
    run = audit(Simulated(NUMBERINGS[way], noise))
    assert findings(run) == {f"{way}: layers 0-3": ["own-positions"]}


def test_a_prefill_that_counts_from_one_is_told_its_positions(audit):
    run = audit(Simulated(lambda schedule: range(1, 1 + schedule.prompt + schedule.decoded)))
    (finding,) = run.cases[4].findings
    assert finding.message.endswith("a prefill at the positions 1, 2, 3, 4, 5, not 0, 1, 2, 3, 4")


def test_keys_too_rough_to_show_a_position_are_unchecked(audit):
    run = audit(Simulated(noise=3.0))
    assert outcomes(run)["prefill: layer 0"] == "pass"
    assert outcomes(run)["prefill: layers 1-3"] == "skip"
    assert run.passed


def test_an_unrotated_q_is_named(audit):
    assert findings(audit(Simulated(rotates_q=False))) == {"layers 0-3": ["q-unrotated"]}


def test_a_wrong_softmax_scale_is_named(audit):
    run = audit(Simulated(scale=1 / 64))
    assert findings(run) == {"softmax scale: layers 0-3": ["softmax-scale"]}


def test_an_engine_of_one_token_a_call_is_probed_further_only_once_it_shows_a_fault(audit):
    def asked(**options):
        engine, calls = Simulated(one_by_one=True, **options), []
        alone = engine.alone
        engine.sequence = failing(Unsupported("it has none"))
        engine.alone = lambda positions, length: calls.append({*positions}) or alone(positions, 0)
        audit(engine)
        return calls

    (few,) = asked()
    first, probe = asked(rotates_q=False)
    assert few == first < probe


def test_positions_that_the_engine_cannot_be_taken_to_are_unchecked(audit):
    engine = Simulated()
    engine.loaded = engine.loaded._replace(reach=1000)
    assert outcomes(audit(engine))["positions from 1000"] == "skip"


def failing(error):
    def sequence(schedule, length):
        raise error

    return sequence


@pytest.mark.parametrize(
    ("error", "status", "exits"),
    [
        (Unsupported("it has none"), None, (0, 0)),
        (PortFailure("raised", "raised ValueError"), "skip", (0, 1)),
        (PortFailure("crashed", "crashed"), "error", (1, 1)),
    ],
)
def test_a_way_of_feeding_may_be_missing_refused_or_fatal(audit, error, status, exits):
    engine = Simulated()
    engine.sequence = failing(error)
    run = audit(engine)
    assert outcomes(run).get("prefill") == status
    assert (run.exit_status, audit(engine, complete=True).exit_status) == exits

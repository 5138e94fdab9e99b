"""A port for each finding that `rope_ports.faulty` has none for."""

import re
from importlib import import_module
from pathlib import Path

import msgspec
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ropecheck
from rope_ports import port as correct
from rope_ports.faulty import FAULTS, VISION_FAULTS, build
from ropecheck import diagnose_port
from ropecheck.cases.observation import Observation
from ropecheck.cases.recipe import Recipe
from ropecheck.core.calls import PortFailure
from ropecheck.core.profile import ROUNDED
from ropecheck.core.scalings import LongRope
from ropecheck.diagnose import diagnose
from ropecheck.diagnose.findings import families

PLAIN = "head_dim = 16"
YARN = 'scaling = { type = "yarn", factor = 4, original_max_position = 2048'
PORTS = {}
SEARCH = Path(ropecheck.__file__).parent / "diagnose"


def shows(id, words, keys=PLAIN, *, also=()):
    """The port gets this finding, with these words, on a case with these keys."""

    def register(port):
        PORTS[port.__name__] = (port, id, words, keys, also)
        return port

    return register


def rescaled(spec, **changes):
    return spec.replace(scaling=msgspec.structs.replace(spec.scaling, **changes))


@shows("rotary-dim", "rotates 14 of the 32 channels", "head_dim = 32\nrotary_dim = 20")
def other_width(q, k, positions, spec):
    return correct(q, k, positions, spec.replace(rotary_dim=14))


@shows("passed-channels", "sign of a zero", f'{PLAIN}\nrotary_dim = 8\ninputs = "nonfinite"')
def adds_zero(q, k, positions, spec):
    return tuple(x + np.float32(0) for x in correct(q, k, positions, spec))


@shows("q-unrotated", "leaves q unrotated")
def only_k(q, k, positions, spec):
    return q.copy(), correct(q, k, positions, spec)[1]


@shows("tensor-dependent", "about k", also=["direction"])
def k_backwards(q, k, positions, spec):
    return correct(q, k, positions, spec)[0], correct(q, k, -positions, spec)[1]


@shows("head-dependent", "head 1 of q not at all")
def one_head(q, k, positions, spec):
    out_q, out_k = correct(q, k, positions, spec)
    out_q[:, 1:] = q[:, 1:]
    return out_q, out_k


@shows("value-dependent", "right on values near 1", f'{PLAIN}\ninputs = "wide"')
def clamps(q, k, positions, spec):
    return correct(q.clip(-65504, 65504), k, positions, spec)


@shows("stray-write", "past the end of q")
def one_past_the_end(q, k, positions, spec):
    q[...], k[...] = correct(q, k, positions, spec)
    as_strided(q, (q.size + 1,), (q.itemsize,))[-1] = 0


@shows("batch-dependent", "than for that row alone")
@ropecheck.port(batch=True)
def second_row_unrotated(q, k, positions, spec):
    out_q, out_k = q.copy(), k.copy()
    out_q[0], out_k[0] = correct(q[0], k[0], positions[0], spec)
    return out_q, out_k


@shows("token-dependent", "by their place in the call")
def odd_tokens_unrotated(q, k, positions, spec):
    return correct(q, k, np.where(np.arange(len(q)) % 2, 0, positions), spec)


@shows("positions-consecutive", "counts up from the first")
def counts_up(q, k, positions, spec):
    return correct(q, k, positions[0] + np.arange(len(q)), spec)


@shows("position-shared", "the first one's position")
def first_position(q, k, positions, spec):
    return correct(q, k, np.full_like(positions, positions[0]), spec)


@shows("negative-positions", "as positive", f"{PLAIN}\npositions = [0, 1, -1, -300, 5]")
def drops_the_sign(q, k, positions, spec):
    return correct(q, k, np.abs(positions), spec)


@shows(
    "llama3-ramp-length",
    "from the extended length, 65536; the original length is 8192",
    'head_dim = 64\nscaling = { type = "llama3", factor = 8, original_max_position = 8192 }',
)
def llama3_from_extended(q, k, positions, spec):
    return correct(q, k, positions, rescaled(spec, original_max_position=65536))


DYNAMIC = (
    f"{PLAIN}\nseq_len = 5000\nmax_position = 8192\n"
    'scaling = { type = "dynamic", factor = 4, original_max_position = 2048 }'
)


@shows("dynamic-length", "for the whole context of 8192", DYNAMIC)
def dynamic_at_full_length(q, k, positions, spec):
    return correct(q, k, positions, spec.replace(seq_len=spec.max_position))


@shows("dynamic-length", "for length 4999; the call's is 5000", DYNAMIC)
def dynamic_without_plus_one(q, k, positions, spec):
    return correct(q, k, positions, spec.replace(seq_len=max(int(positions.max()), 1)))


@shows(
    "yarn-betas-default", "has 16 and 2", f"head_dim = 64\n{YARN}, beta_fast = 16, beta_slow = 2 }}"
)
def default_betas(q, k, positions, spec):
    return correct(q, k, positions, rescaled(spec, beta_fast=32.0, beta_slow=1.0))


@shows("magnitude", "scales every pair by 1.25")
def gain(q, k, positions, spec):
    return tuple(x * np.float32(1.25) for x in correct(q, k, positions, spec))


@shows("mrope-axes", "pair 7 reads axis 0, not 2", f"{PLAIN}\naxes = [0, 0, 1, 1, 1, 2, 2, 2]")
def last_pair_on_first_axis(q, k, positions, spec):
    return correct(q, k, positions, spec.replace(axes=(*spec.axes[:-1], 0)))


@shows("scores-kept", "leaves q·k unchanged")
def reversed_channels(q, k, positions, spec):
    return tuple(x[..., ::-1] for x in correct(q, k, positions, spec))


@shows("sine-sign", "in y1")
def y1_sign(q, k, positions, spec):
    forwards, backwards = (correct(q, k, at, spec) for at in (positions, -positions))
    return tuple(
        np.dstack((a[..., :8], b[..., 8:])) for a, b in zip(forwards, backwards, strict=True)
    )


@shows("table-layout", "laid out for the other pairing")
def repeated_angles(q, k, positions, spec):
    angles = np.repeat(positions[:, None, None] * spec.theta ** -(np.arange(8) / 8), 2, axis=-1)
    return tuple(
        (x * np.cos(angles) + np.dstack((-x[..., 8:], x[..., :8])) * np.sin(angles)).astype(x.dtype)
        for x in (q, k)
    )


RUNS = f"{PLAIN}\npositions = [{{ start = 5, stop = 17 }}, {{ start = 900, stop = 909 }}]"


@shows("offset-ignored", "from position 0", RUNS)
@ropecheck.port(args="q,k,offset,spec")
def from_zero(q, k, offset, spec):
    return correct(q, k, np.arange(len(q)), spec)


@shows("offset-not-advanced", "the run's offset as its position", RUNS)
@ropecheck.port(args="q,k,offset,spec")
def stays_at_offset(q, k, offset, spec):
    return correct(q, k, np.full(len(q), offset), spec)


@shows("offset-shared", "the first sequence's offset", RUNS)
@ropecheck.port(args="q,k,cu_seqlens,offsets,spec")
def first_offset(q, k, cu_seqlens, offsets, spec):
    starts = np.repeat(cu_seqlens[:-1], np.diff(cu_seqlens))
    return correct(q, k, offsets[0] + np.arange(len(q)) - starts, spec)


@shows("sequence-not-reset", "into the next", RUNS)
@ropecheck.port(args="q,k,cu_seqlens,offsets,spec")
def counts_on(q, k, cu_seqlens, offsets, spec):
    return correct(q, k, np.repeat(offsets, np.diff(cu_seqlens)) + np.arange(len(q)), spec)


@shows("split-dependent", "cut into shorter runs", RUNS)
@ropecheck.port(args="q,k,offset,spec")
def short_runs_far_out(q, k, offset, spec):
    return correct(q, k, offset + np.arange(len(q)) + (offset > 900), spec)


@shows(
    "positions-whole",
    "drops the fraction",
    f"{PLAIN}\naxes = [0, 0, 0, 0, 1, 1, 1, 1]\ngrid = [[0.25, 1.5, 7.75], [-0.5, 2.5, 9.25]]\n"
    "positions = [{ stop = 9 }]",
)
def truncates(q, k, positions, spec):
    return build(positions_truncated={})(q, k, positions, spec)


@shows(
    "unwanted-rotation",
    "in a layer that has no rotation",
    f'{PLAIN}\nscaling = {{ type = "proportional", fraction = 0 }}',
)
def rotates_everywhere(q, k, positions, spec):
    return correct(q, k, positions, spec.replace(scaling=None))


CALLS = []


@shows("history", "earlier calls")
def wrong_the_first_time(q, k, positions, spec):
    CALLS.append(spec)
    return correct(q, k, positions + (len(CALLS) <= 2), spec)


@shows("failed", "ZeroDivisionError")
def raises(q, k, positions, spec):
    return 1 / 0


@shows("unexplained", "pair 3 turns 50% too fast")
def one_fast_pair(q, k, positions, spec):
    divisors = (1, 1, 1, 1 / 1.5, 1, 1, 1, 1)
    scaling = LongRope(divisors, divisors, 2048)
    return correct(q, k, positions, spec.replace(scaling=scaling, seq_len=1))


@pytest.mark.parametrize("name", PORTS)
def test_the_port_gets_its_finding_and_no_other(tmp_path, name):
    port, id, words, keys, also = PORTS[name]
    suite = tmp_path / "suite.toml"
    positions = "positions = [3, 0, 1, 2, 61, 700, 4000]"
    suite.write_text(f'[defaults]\n{positions}\n[[case]]\nname = "one"\n{keys}\n')
    findings = {finding.id: finding.message for finding in diagnose_port(port, suite).findings}
    assert list(findings) == [id, *also], findings
    assert words in findings[id]


def test_a_missing_gradient_is_a_finding():
    spec = ropecheck.RopeSpec(head_dim=16, rotary_dim=16, op="backward")
    case = Recipe(name="one", spec=spec, positions=(0, 1, 2)).build()
    seen = Observation.of(case, PortFailure("no-gradient", "gives no gradient for q"))
    assert [finding.id for finding in diagnose([seen], ROUNDED).findings] == ["no-gradient"]


def test_every_finding_has_a_port_that_shows_it():
    shown = {id for _, id, *_ in PORTS.values()} | {"no-gradient"}
    shown |= {fault.finding for fault in (FAULTS | VISION_FAULTS).values()}
    source = "".join(path.read_text(encoding="utf-8") for path in SEARCH.rglob("*.py"))
    imported = set(re.findall(r"diagnose\.findings\.([a-z]\w+) import", source))
    modules = [import_module(f"ropecheck.diagnose.findings.{name}") for name in imported]
    assert shown == {kind.id for module in modules for kind in families()[module.TITLE]}

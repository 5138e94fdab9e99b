"""A port for each finding that `rope_ports.faulty` has none for."""

import re
from importlib import import_module
from pathlib import Path

import ml_dtypes
import msgspec
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ropecheck
from rope_ports import port as correct
from rope_ports.faulty import FAULTS, VISION_FAULTS, build
from rope_ports.faulty.stages import Stages, narrowed
from rope_ports.frequencies import mscale
from ropecheck import diagnose_port
from ropecheck.cases.observation import Observation
from ropecheck.cases.recipe import Recipe
from ropecheck.core.calls import PortFailure
from ropecheck.core.profile import ROUNDED
from ropecheck.core.scalings import Llama3, LongRope, Yarn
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


def turned(q, k, angles, table=lambda values: values):
    """Half pairing, by angles of shape [tokens, pairs]."""
    cos, sin = (table(part(angles))[:, None] for part in (np.cos, np.sin))
    halves = [np.split(x.astype(np.float64), 2, axis=-1) for x in (q, k)]
    return tuple(
        np.dstack((a * cos - b * sin, a * sin + b * cos)).astype(q.dtype) for a, b in halves
    )


def plain(spec):
    return spec.theta ** -(np.arange(spec.pairs) / spec.pairs)


LLAMA3 = 'head_dim = 64\nscaling = { type = "llama3", factor = 8, original_max_position = 8192 }'
LONGROPE = (
    f'{PLAIN}\nseq_len = 5000\nscaling = {{ type = "longrope", original_max_position = 2048, '
    "factor = 4, short_factor = [1, 1, 1, 1, 1.5, 2, 2, 2], long_factor = [1, 2, 3, 4, 5, 6, 7, 8] "
    "}"
)


def misreads(id, words, keys, **changes):
    """A port with these values in its scaling."""

    def port(q, k, positions, spec):
        return correct(q, k, positions, rescaled(spec, **changes))

    port.__name__ = f"misreads {words}"
    shows(id, words, keys)(port)


misreads("scaling-parameter", "high_freq_factor 3; the model has 4", LLAMA3, high_freq_factor=3)
misreads("scaling-parameter", "low_freq_factor 1.5; the model has 1", LLAMA3, low_freq_factor=1.5)
misreads("scaling-parameter", "embeddings 6000; the model", LLAMA3, original_max_position=6000)
misreads(
    "scaling-ramp", "2 and high_freq_factor 8.5", LLAMA3, low_freq_factor=2, high_freq_factor=8.5
)
misreads("scaling-ramp", "no smooth band", LLAMA3, high_freq_factor=1)
misreads("scaling-ramp", "a beta_fast between", f"head_dim = 64\n{YARN} }}", beta_fast=12)
misreads(
    "scaling-ramp", "a beta_slow of 3", f"head_dim = 64\n{YARN}, truncate = false }}", beta_slow=3
)
misreads(
    "scaling-ramp",
    "an original length of 3000",
    f"head_dim = 64\n{YARN}, truncate = false }}",
    original_max_position=3000,
)
misreads("scaling-parameter", "trained length as 1024", DYNAMIC, original_max_position=1024)
misreads(
    "scaling-parameter", "4.5 for long_factor[3]", LONGROPE, long_factor=(1, 2, 3, 4.5, 5, 6, 7, 8)
)
misreads(
    "scaling-parameter",
    "turns 6 of the 8 pairs",
    f'{PLAIN}\nscaling = {{ type = "proportional", fraction = 0.25 }}',
    fraction=0.75,
)


@shows("scaling-ramp", "does not clamp the ramp of its llama3 scaling at 0", LLAMA3)
def unclamped(q, k, positions, spec):
    smooth = np.minimum((plain(spec) * 8192 / (2 * np.pi) - 1) / 3, 1)
    return turned(q, k, positions[:, None] * plain(spec) * (smooth + (1 - smooth) / 8))


@shows("scaling-blend", "the unscaled frequencies by 1.125", LLAMA3)
def blend_without_weight(q, k, positions, spec):
    smooth = np.clip((plain(spec) * 8192 / (2 * np.pi) - 1) / 3, 0, 1)
    return turned(q, k, positions[:, None] * plain(spec) * (smooth + 1 / 8))


@shows(
    "scaling-stray", "YaRN (factor 4, with the ramp of an original length of 4096)", "head_dim = 64"
)
def stray_yarn(q, k, positions, spec):
    return correct(q, k, positions, spec.replace(scaling=Yarn(4, 4096)))


@shows("scaling-stray", "Llama 3's scaling (factor 32", "head_dim = 64")
def stray_llama3(q, k, positions, spec):
    return correct(q, k, positions, spec.replace(scaling=Llama3(32, 8192)))


@shows("dynamic-stretch", "at length 5000; dynamic NTK gives", DYNAMIC)
def stretch_without_exponent(q, k, positions, spec):
    stretch = 1 + 4 * max(spec.seq_len / 2048 - 1, 0)
    return correct(q, k, positions, spec.replace(theta=spec.theta * stretch, scaling=None))


@shows("longrope-mixed", "positions up to 2047 have the short factors", LONGROPE)
def table_by_own_position(q, k, positions, spec):
    short, long = (correct(q, k, positions, each) for each in (spec.replace(seq_len=1), spec))
    early = (positions < 2048)[:, None, None]
    return tuple(np.where(early, a, b) for a, b in zip(short, long, strict=True))


@shows("yarn-ramp-empty", "NaN in pair 0", f"{PLAIN}\n{YARN.replace('2048', '4')} }}")
def zero_by_zero(q, k, positions, spec):
    outputs = correct(q, k, positions, spec)
    for x in outputs:
        x[..., ::8] = np.nan
    return outputs


@shows("exponent-divisor", "as an integer division")
def integer_exponent(q, k, positions, spec):
    return turned(q, k, positions[:, None] * spec.theta ** -(2 * np.arange(8) // 16))


@shows("angles-narrow", "its angles in bfloat16")
def narrow_product(q, k, positions, spec):
    return turned(q, k, narrowed(positions[:, None] * plain(spec), "bfloat16").astype(float))


@shows("angles-narrow", "in float16, from positions and frequencies in float16")
def all_in_float16(q, k, positions, spec):
    angles = positions.astype(np.float16)[:, None] * plain(spec).astype(np.float16)
    return turned(q, k, angles.astype(float))


@shows("data-narrow", "rounds q and k to bfloat16 before")
def narrow_input(q, k, positions, spec):
    return correct(narrowed(q, "bfloat16"), narrowed(k, "bfloat16"), positions, spec)


@shows("data-narrow", "cuts its results to float16")
def narrow_output(q, k, positions, spec):
    return tuple(narrowed(x, "float16") for x in correct(q, k, positions, spec))


@shows("tables-coarse", "multiples of 1/127")
def int8_tables(q, k, positions, spec):
    return turned(q, k, positions[:, None] * plain(spec), lambda t: np.rint(t * 127) / 127)


@shows("tables-coarse", "a coarse sine or table")
def lookup_table(q, k, positions, spec):
    step = 2 * np.pi / 1024
    return turned(q, k, np.rint(positions[:, None] * plain(spec) / step) * step)


@shows("coarse-sine", "Its frequencies are right")
def metal_sine(q, k, positions, spec):
    return turned(q, k, positions[:, None] * plain(spec), lambda t: t + 2**-13 * np.sin(40 * t))


@shows("coarse-sine", "multiples of 1/2048")
def wgsl_sine(q, k, positions, spec):
    return turned(q, k, positions[:, None] * plain(spec), lambda t: np.rint(t * 2048) / 2048)


@shows("quantised", "to e4m3. Allowing for that, this rotation is right", "head_dim = 64")
def fp8_keys(q, k, positions, spec):
    out_q, out_k = correct(q, k, positions, spec)
    return out_q, out_k.astype(ml_dtypes.float8_e4m3fn).astype(k.dtype)


@shows("pair-formula", "computes y1 = x0·sin + x0·cos")
def wrong_input(q, k, positions, spec):
    angles = positions[:, None, None] * plain(spec)
    cos, sin = np.cos(angles), np.sin(angles)
    halves = [np.split(x, 2, axis=-1) for x in (q, k)]
    return tuple(
        np.dstack((a * cos - b * sin, a * sin + a * cos)).astype(q.dtype) for a, b in halves
    )


@shows(
    "channel-index",
    "channels i and i + 16; the model has i and i + 8",
    "head_dim = 32\nrotary_dim = 16",
)
def partner_at_half_the_head(q, k, positions, spec):
    channels, outputs = np.r_[0:8, 16:24], (q.copy(), k.copy())
    block = turned(q[..., channels], k[..., channels], positions[:, None] * plain(spec))
    outputs[0][..., channels], outputs[1][..., channels] = block
    return outputs


@shows("magnitude-uneven", "multiplies sin by 1, but cos by", f"{PLAIN}\n{YARN} }}")
def magnitude_on_cos_only(q, k, positions, spec):
    stages = Stages()
    stages.tables.append(lambda tables, _: (tables[0], tables[1] / mscale(spec)))
    return stages.port()(q, k, positions, spec)


@shows("misaligned", "do not start at an aligned address")
@ropecheck.port(misaligned=True)
def needs_alignment(q, k, positions, spec):
    return correct(q, k, positions + (q.__array_interface__["data"][0] % 16 != 0), spec)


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
    shown = {id for _, id, *_ in PORTS.values()} | {"no-gradient", "head-count"}
    shown |= {fault.finding for fault in (FAULTS | VISION_FAULTS).values()}
    source = "".join(path.read_text(encoding="utf-8") for path in SEARCH.rglob("*.py"))
    imported = set(re.findall(r"diagnose\.findings\.([a-z]\w+) import", source))
    modules = [import_module(f"ropecheck.diagnose.findings.{name}") for name in imported]
    shown.add("argument-reduction")  # a note of the judge's
    assert shown == {kind.id for module in modules for kind in families()[module.TITLE]}

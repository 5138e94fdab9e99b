"""`--max-position` and `--text-only`, and the flags that an incomplete run suggests."""

import numpy as np
import pytest

import rope_ports
import ropecheck
from rope_ports import faulty
from ropecheck.cases.segments import select_segments
from ropecheck.cases.selection import select_cases
from ropecheck.core.errors import InputError
from ropecheck.options.settings import Settings


def limited(*, context=None, text=False, tokens=None, dtype=None, heads=None, port=rope_ports.port):
    def kernel(q, k, positions, spec):
        if context and not 0 <= positions.min() <= positions.max() < context:
            raise ropecheck.Unsupported("past the context")
        if text and (positions != np.atleast_2d(positions)[0]).any():
            raise ropecheck.Unsupported("an image")
        if len(q) > (tokens or len(q)) or q.dtype.name != (dtype or q.dtype.name):
            raise ropecheck.Unsupported("no kernel for this")
        if heads and (q.shape[1], k.shape[1]) != heads:
            raise ropecheck.Unsupported("other heads")
        return port(q, k, positions, spec)

    return kernel


def as_settings(flags):
    settings = {}
    for flag in flags.split("--")[1:]:
        name, _, value = flag.strip().partition(" ")
        settings[name.replace("-", "_")] = int(value) if value.isdigit() else value or True
    return settings


def skips_in_scope(run):
    return [case for case in run.cases if case.status == "skip" and not case.out_of_scope]


@pytest.mark.parametrize(
    ("model", "limits", "flags"),
    [
        ("smollm2-135m", {"context": 4096}, "--max-position 4096"),
        ("phi-4-mini", {"context": 300}, "--max-position 300"),
        ("qwen3.5-35b", {"text": True, "context": 777}, "--text-only --max-position 777"),
        ("pythia-70m", {"tokens": 100}, "--max-tokens 100"),
        ("pythia-70m", {"dtype": "float16", "context": 64}, "--dtype float16 --max-position 64"),
        ("smollm2-135m", {"heads": (9, 3), "context": 50}, "--heads model --max-position 50"),
        pytest.param(
            None,
            {"context": 4096, "text": True},
            "--text-only --max-position 4096",
            marks=pytest.mark.integration,
        ),
    ],
)
def test_the_suggested_flags_describe_the_port_and_make_it_pass(model, limits, flags):
    kernel = limited(**limits)
    first = ropecheck.check(
        kernel, model=model, **({"skip": "last-"} if "context" in limits else {})
    )
    assert {case.scope_flags for case in skips_in_scope(first)} == {flags}

    described = ropecheck.check(kernel, model=model, **as_settings(flags))
    assert described.passed
    assert not skips_in_scope(described)


def test_no_flag_is_suggested_for_a_port_that_none_describes():
    def declines_one_position(q, k, positions, spec):
        if (positions == 256).any():
            raise ropecheck.Unsupported("not 256")
        return rope_ports.port(q, k, positions, spec)

    run = ropecheck.check(declines_one_position, model="pythia-70m", select="edges")
    assert [case.scope_flags for case in skips_in_scope(run)] == [None] * 3


def test_a_sweep_suggests_the_flags_too():
    kernel = limited(context=700)
    run = ropecheck.sweep_model("pythia-70m", kernel)
    assert (run.outcome, run.cases[0].scope_flags) == ("INCOMPLETE", "--max-position 700")
    assert ropecheck.sweep_model("pythia-70m", kernel, max_position=700).outcome == "PASS"


def test_traits_state_the_scope_as_flags_do():
    kernel = ropecheck.port(max_position=200, text_only=True)(limited(context=200, text=True))
    for run in (
        ropecheck.check(kernel, model="qwen3.5-35b"),
        ropecheck.sweep_model("qwen3.5-35b", kernel),
    ):
        assert run.passed
        assert not skips_in_scope(run)
        assert run.scope == ("text part only", "positions below 200", "text positions only")


@pytest.mark.parametrize(
    ("model", "overrides"),
    [
        ("llama-3.1-8b", ()),
        ("phi-4-mini", ()),
        ("phi-4-mini", "length=configured"),
        ("internvl3-2b", ()),
        ("qwen2.5-vl-7b", ()),
    ],
)
@pytest.mark.parametrize("limit", [2, 3, 300])
def test_cut_cases_fit_and_keep_the_rotation(model, overrides, limit):
    whole = Settings(model=model, overrides=overrides)
    settings = whole.replace(max_position=limit, text_only=True)
    (spec,) = select_cases(whole).model.specs
    cases = [source.load() for source in select_cases(settings).sources]
    cases += [
        each.series.case(0, len(each.positions)) for each in select_segments(settings).segments
    ]
    assert max(case.positions.max() for case in cases) == limit - 1
    for case in cases:
        assert (case.positions == np.atleast_2d(case.positions)[0]).all()
        assert case.spec.replace(seq_len=spec.seq_len) == spec
        assert case.spec.seq_len == spec.seq_len or not overrides


def test_a_limit_that_leaves_nothing_to_turn_is_refused():
    with pytest.raises(InputError, match="only position 0"):
        select_cases(Settings(model="llama-3.1-8b", max_position=1))


def test_a_limit_that_every_case_fits_changes_no_id():
    def ids(**limits):
        settings = Settings(model="pythia-70m", skip="last-", **limits)
        return [source.id for source in select_cases(settings).sources]

    assert ids(max_position=2048, text_only=True) == ids()


@pytest.mark.parametrize("model", [None, "llama-3.1-8b"])
@pytest.mark.parametrize("fault", [faulty.theta_off, faulty.off_by_one])
def test_cut_cases_still_catch_faults_and_probes_stay_in_scope(model, fault):
    seen = []

    def kernel(q, k, positions, spec):
        seen.append((positions.min(), positions.max()))
        return fault(q, k, positions, spec)

    select = "plain-128-half" if model is None else "edges"
    run = ropecheck.check(kernel, model=model, max_position=512, select=select)
    assert all(case.verdict == "fault" for case in run.cases)
    assert 0 <= np.min(seen) < np.max(seen) < 512


def test_a_case_that_cannot_be_cut_is_out_of_scope():
    run = ropecheck.check(rope_ports.port, max_position=100, select="longrope-long-mscale")
    (case,) = run.cases
    assert (case.status, case.out_of_scope) == ("skip", True)
    assert "--max-position 100" in case.reason


def test_generate_and_export_cut_their_cases(tmp_path):
    (tmp_path / "suite.toml").write_text(
        '[[case]]\nname = "a"\nhead_dim = 8\naxes = [0, 0, 1, 1]\npositions = [1, 2, 3, 9, 50]\n'
    )
    limits = {"max_position": 10, "text_only": True}
    (path,) = ropecheck.generate(tmp_path / "suite.toml", tmp_path / "cases", **limits)
    case = ropecheck.read_case(path)
    assert case.positions.tolist() == [[1, 2, 3, 9]] * 2
    (exported,) = ropecheck.export_cases(tmp_path / "inputs", tmp_path / "suite.toml", **limits)
    assert case.id.encode() in exported.read_bytes()


def test_the_scope_names_what_the_user_left_out():
    run = ropecheck.check(
        rope_ports.port,
        model="gemma-3-1b",
        layer_type="full_attention",
        select="edges",
        skip="wide",
        max_tokens=99,
    )
    assert run.scope == (
        "full_attention layers only",
        "calls of up to 99 tokens",
        "-k edges",
        "--skip wide",
    )

"""Functions called by `--args` and `--layout`: what they are given, and how a case is cut."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from sample_kernels import TWINS, by_tables, from_cache, packed_positions, run_from, turn

import ropecheck
from rope_ports import port as right
from ropecheck.core.layouts import from_layout, to_layout

YARN = """
    [defaults]
    head_dim = 32
    max_position = 512
    scaling = { type = "yarn", factor = 4, original_max_position = 128 }

    [[case]]
    name = "scattered"
    positions = [0, 1, 2, 7, 511, 3, 3, { start = 300, stop = 320 }, { stop = 12 }]
"""
MORE_KINDS = """
    [[case]]
    name = "partial"
    rotary_dim = 12
    pairing = "interleaved"
    positions = [40, 41, 5]
    q_heads = 3
    kv_heads = 2
"""


def case_with(positions, **keys):
    lines = (f"{key} = {value}" for key, value in ({"head_dim": 16} | keys).items())
    return "\n".join(["[[case]]", "name = 'a'", f"positions = {positions}", *lines])


def reason_to_skip(run):
    (case,) = run.cases
    assert (case.status, run.exit_status) == ("skip", 2)
    return case.reason


@pytest.mark.parametrize("way", TWINS)
def test_a_correct_kernel_gives_the_references_bits_on_every_token(check, way):
    twins = TWINS[way]
    cases = YARN + MORE_KINDS
    run = check(twins.correct, cases, args=twins.args, layout=twins.layout, contract="ulp:0")
    assert run.counts == {"pass": 2}


@pytest.mark.parametrize("way", TWINS)
def test_its_faulty_twin_is_caught_and_named(check, way):
    twins = TWINS[way]
    (case,) = check(twins.faulty, YARN, args=twins.args, layout=twins.layout, diagnose=True).cases
    assert (case.status, case.verdict) == ("fail", "fault")
    assert [finding.id for finding in case.findings] == [twins.finding]


@pytest.mark.parametrize("way", ["offset", "from zero", "cache", "frequencies"])
def test_a_sweep_calls_a_kernel_in_the_same_way(way):
    twins = TWINS[way]

    def sweep(kernel):
        return ropecheck.sweep_model(
            "gpt-oss-20b", kernel, args=twins.args, max_position=4200, diagnose=False
        )

    assert sweep(twins.correct).exit_status == 0
    assert sweep(twins.faulty).exit_status == 1


# Layouts


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize(
    ("layout", "shapes"),
    [
        ("thd", {((5, 2, 16), (5,))}),
        ("flat", {((5, 32), (5,))}),
        ("bthd", {((1, 5, 2, 16), (1, 5)), ((2, 5, 2, 16), (2, 5))}),
        ("bhtd", {((1, 2, 5, 16), (1, 5)), ((2, 2, 5, 16), (2, 5))}),
    ],
)
def test_a_layout_orders_the_axes_of_the_default_signature(check, layout, shapes, strided):
    seen, dense = set(), set()

    @ropecheck.port(layout=layout, strided=strided)
    def port(q, k, positions, spec):
        seen.add((q.shape, positions.shape))
        dense.add(q.flags.c_contiguous)
        for x in (q, k):
            y = turn(from_layout(x, layout, 16), positions.ravel(), spec)
            x[...] = to_layout(y.reshape(*positions.shape, -1, 16), layout)

    assert check(port, contract="ulp:0").passed
    assert seen == shapes
    assert dense == {True, not strided}


def test_one_flat_token_is_one_dimensional_and_its_numbers_are_pythons(check):
    seen = set()

    def port(pos, q, k, q_heads, kv_heads, head_dim, rotary_dim, theta, scale, *, neox, config):
        seen.add((q.shape, k.shape, q_heads, kv_heads, head_dim, rotary_dim, theta, scale, neox))
        assert (type(pos), type(theta), config["rope_theta"]) == (int, float, 10000)

    args = "pos,q,k,q_heads,kv_heads,head_dim,rotary_dim,theta,1.5,neox=is_neox,config=config"
    check(port, args=args, layout="flat", select="first")
    assert seen == {((32,), (16,), 2, 1, 16, 12, 10000.0, 1.5, True)}


def test_widths_and_the_rotated_block_are_given_as_numbers(check):
    seen = set()
    args = "x,positions,dim,q_dim,kv_dim,rotary_offset,pairs"
    check(lambda x, positions, *numbers: seen.add(numbers), args=args, select="third")
    assert seen == {(32, 32, 16, 4, 6), (16, 32, 16, 4, 6)}


def test_a_result_in_another_layout_is_not_reshaped(check):
    def port(x, positions, spec):
        return turn(x.reshape(5, -1, 16), positions, spec)

    (case,) = check(port, args="x,positions,spec", layout="flat", select="first").cases
    assert case.failure == "shape"


def test_a_kernel_may_decline_a_second_row_if_only_its_layout_has_a_batch_axis(check):
    def port(x, positions, spec):
        if len(x) > 1:
            raise ropecheck.Unsupported("one row only")
        return turn(x[0], positions[0], spec)[None]

    assert check(port, args="x,positions,spec", layout="bthd").counts == {"pass": 3}


@pytest.mark.parametrize(
    ("args", "outputs"), [("x,positions,spec,out", False), ("x,positions,spec", True)]
)
def test_an_output_buffer_is_poisoned(check, args, outputs):
    def kernel(written):
        @ropecheck.port(args=args, outputs=outputs)
        def port(x, positions, spec, out):
            out[..., :written] = turn(x, positions, spec)[..., :written]

        return port

    assert check(kernel(16)).passed
    assert all("never written" in case.reason for case in check(kernel(15)).cases)


# Cutting


def test_runs_have_many_lengths_and_many_offsets(check):
    calls = set()

    def port(x, offset, spec):
        calls.add((offset, len(x)))
        return turn(x, run_from(offset, x), spec)

    assert check(port, case_with("[{ stop = 257 }]"), args="x,offset,spec").passed
    assert {length for _, length in calls} >= {1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 257}
    assert len({offset for offset, _ in calls}) > 12


def test_a_fault_at_one_length_only_is_caught(check):
    def port(x, offset, spec):
        return x if len(x) == 17 else turn(x, run_from(offset, x), spec)

    (case,) = check(port, case_with("[{ stop = 257 }]"), args="x,offset,spec").cases
    assert case.verdict == "fault"
    assert "in the split call" in case.reason


def test_packed_sequences_have_uneven_lengths(check):
    lengths = set()

    def port(x, cu_seqlens, offsets, batch, longest, spec):
        assert batch == len(offsets)
        lengths.add(tuple(np.diff(cu_seqlens).tolist()))
        assert (cu_seqlens.dtype, longest) == (np.int32, np.diff(cu_seqlens).max())
        return turn(x, packed_positions(cu_seqlens, offsets), spec)

    args = "x,cu_seqlens,offsets,batch,max_seqlen,spec"
    assert check(port, case_with("[{ stop = 20 }, 90]"), args=args).passed
    assert lengths == {(20, 1), (1, 2, 3, 3, 4, 5, 2, 1)}


def test_a_run_from_zero_is_filled_to_reach_far_positions(check):
    def port(x, spec):
        return turn(x, run_from(0, x) % 1000, spec)

    assert check(port, case_with([999, 3, 999]), args="x,spec").passed
    assert check(port, case_with([1000, 3]), args="x,spec").cases[0].verdict == "fault"


def test_a_filled_call_past_the_size_limit_is_split_by_heads(check, monkeypatch):
    monkeypatch.setattr("ropecheck.ports.call.call_plan._COMFORTABLE_ELEMENTS", 1000 * 16 * 3)
    monkeypatch.setattr("ropecheck.ports.call.call_plan.MAX_ELEMENTS", 1000 * 16 * 4)
    heads = set()

    def port(q, k, q_heads, kv_heads, spec):
        heads.add((q_heads, kv_heads, q.shape[1], k.shape[1]))
        return right(q, k, run_from(0, q), spec)

    cases, args = case_with([999], q_heads=7, kv_heads=3), "q,k,q_heads,kv_heads,spec"
    assert check(port, cases, args=args, contract="ulp:0").passed
    assert heads == {(2, 1, 2, 1), (1, 1, 1, 1)}
    fixed_heads = ropecheck.port(heads="model")(port)
    run = ropecheck.check(fixed_heads, model="qwen3-8b", select="one-token", args=args)
    assert "elements to reach these positions" in reason_to_skip(run)


@pytest.mark.parametrize(
    ("way", "cases", "settings", "reason"),
    [
        ("from zero", case_with([-1, 3]), {}, "cannot reach position -1"),
        ("from zero", case_with([2**20]), {}, "a call of 1,048,577 tokens"),
        ("from zero", case_with([100]), {"max_tokens": 100}, "--max-tokens"),
        ("cache", case_with([-1, 3]), {}, "no row for position -1"),
        ("cache", case_with([2**23]), {}, "cache up to position 8,388,608"),
        ("offset", case_with([0, 1, 5], axes=[0, 0, 0, 0, 1, 1, 1, 1]), {}, "axes"),
        ("pos", case_with([0, 1], axes=[0] * 8, grid=[[0.5, 1.5]]), {}, "fractional"),
        ("cache", case_with([0, 1], axes=[0] * 8, grid=[[0.5, 1.5]]), {}, "fractional"),
    ],
)
def test_what_a_signature_cannot_reach_is_counted_as_unchecked(check, way, cases, settings, reason):
    twins = TWINS[way]
    assert reason in reason_to_skip(check(twins.correct, cases, args=twins.args, **settings))


def test_text_alone_reaches_a_kernel_that_knows_no_axes(check):
    cases = case_with([0, 1, 5], axes=[0, 0, 0, 0, 1, 1, 1, 1], text="true")
    assert check(TWINS["offset"].correct, cases, args="x,offset,spec").counts == {"pass": 1}


@pytest.mark.parametrize(
    "scaling",
    [
        "{ type = 'dynamic', factor = 4, original_max_position = 64 }",
        f"{{ type = 'longrope', original_max_position = 64, short_factor = {[1] * 8}, "
        f"long_factor = {[3] * 8} }}",
    ],
)
@pytest.mark.parametrize("seq_len", [64, 65, 200])
def test_a_kernel_that_reads_the_length_off_each_call_sees_the_cases(check, scaling, seq_len):
    def port(x, offset, spec):
        return turn(x, run_from(offset, x), spec.replace(seq_len=offset + len(x)))

    cases = case_with([1, 2, 2, 30, 62], scaling=scaling, seq_len=seq_len)
    assert check(port, cases, args="x,offset,spec", contract="ulp:0").passed


@pytest.mark.integration
def test_the_timeout_is_for_each_call_and_not_for_the_whole_case(check, port_file):
    port = port_file("""
        def port(pos, q, k, spec):
            time.sleep(0.1)
            return right(q, k, np.array([pos]), spec)
    """)
    assert check(port, case_with("[{ stop = 8 }]"), args="pos,q,k,spec", timeout=1).passed


# Tables


@pytest.mark.parametrize(("keep", "dtype"), [(False, "bfloat16"), (True, "float32")])
@pytest.mark.parametrize("way", ["tables", "cache"])
def test_tables_have_the_cases_type_and_their_rounding_is_not_the_ports(check, way, keep, dtype):
    twins, seen = TWINS[way], set()

    def port(*arguments):
        seen.add(arguments[2].dtype.name)
        return twins.correct(*arguments)

    cases = case_with("[{ stop = 99 }]", dtype="'bfloat16'")
    run = check(port, cases, args=twins.args, tables=keep, contract="budget")
    assert (run.passed, run.tables, seen) == (True, True, {dtype})


@pytest.mark.parametrize(("way", "tables"), [("cache", True), ("frequencies", False)])
def test_the_report_says_that_no_frequency_was_tested(check, way, tables):
    run = check(TWINS[way].correct, YARN, args=TWINS[way].args)
    assert run.tables == tables
    assert any("no frequency was tested" in note for note in run.notes)


def test_a_cache_has_a_row_for_each_position_of_the_context(check):
    shapes = set()

    def port(x, positions, cache, is_neox):
        shapes.add(cache.shape)
        return from_cache(x, positions, cache, is_neox)

    assert check(port, case_with([3], max_position=700), args=TWINS["cache"].args).passed
    assert shapes == {(700, 16)}


def test_a_worker_is_given_the_cache_of_each_case(check, port_file):
    port = port_file("from sample_kernels import from_cache as port")
    assert check(port, args=TWINS["cache"].args, contract="ulp:0", select="first").passed
    assert check(port, YARN + MORE_KINDS, args=TWINS["cache"].args, contract="ulp:0").passed


@pytest.mark.parametrize(
    ("way", "index", "word"), [("cache", 2, "cos_sin_cache"), ("packed", 2, "offsets")]
)
def test_a_kernel_must_leave_what_it_reads_alone(check, way, index, word):
    def port(*arguments):
        result = TWINS[way].correct(*arguments)
        arguments[index][-1] += 1
        return result

    (case,) = check(port, YARN, args=TWINS[way].args).cases
    assert case.reason == f"the port changed {word}"


def test_a_signature_that_cannot_be_told_the_pairing_is_called_all_the_same(check):
    run = check(lambda x, cos, sin: by_tables(x, cos, sin), YARN + MORE_KINDS, args="x,cos,sin")
    assert [case.verdict for case in run.cases] == ["match", "fault"]


# Positions


@pytest.mark.parametrize("axes", [{}, {"axes": [0, 0, 1, 1, 1, 2, 2, 2]}])
def test_positions_that_are_read_as_dense_fail_only_where_they_are_a_view(check, axes):
    def kernel(read, **traits):
        return ropecheck.port(**traits)(lambda q, k, at, spec: right(q, k, read(at), spec))

    def as_dense(positions):
        return as_strided(positions, positions.shape, positions.copy().strides)

    cases = case_with([0, 1, 7, 4096, 3], **axes)
    assert check(kernel(as_dense, strided=True), cases).passed
    assert check(kernel(np.asarray, strided_positions=True), cases).passed
    (case,) = check(kernel(as_dense, strided_positions=True), cases, diagnose=True).cases
    assert "in the strided positions call" in case.reason
    assert [finding.id for finding in case.findings] == ["positions-as-dense"]


# Results


class OfAnotherLibrary:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_result_may_be_of_any_library_that_speaks_dlpack(check):
    assert check(lambda *given: OfAnotherLibrary(turn(*given)), args="x,positions,spec").passed

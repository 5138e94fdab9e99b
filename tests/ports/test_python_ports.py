"""What a Python port may return, and what is caught when it mistreats its buffers."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ropecheck
from rope_ports import port as right
from rope_ports.numpy_port import apply_tables

DTYPES = """
    [[case]]
    name = "typed"
    head_dim = 16
    positions = [0, 1, 4096]
    dtype = ["float32", "float16", "bfloat16"]
"""
AXES = """
    [[case]]
    name = "axes"
    head_dim = 12
    axes = [0, 0, 1, 1, 2, 2]
    positions = [0, 1, 7, 4096, 3]
"""


def assert_all_fail(run, reason):
    assert run.exit_status == 1
    for case in run.cases:
        assert (case.status, case.verdict) == ("fail", "fault")
        assert reason in case.reason


def in_place(q, k, positions, spec):
    q[...], k[...] = right(q, k, positions, spec)


def in_place_and_returned(q, k, positions, spec):
    in_place(q, k, positions, spec)
    return q, k


def one_of_each(q, k, positions, spec):
    new_q, k[...] = right(q, k, positions, spec)
    return [new_q, k]


def column_major(q, k, positions, spec):
    return tuple(map(np.asfortranarray, right(q, k, positions, spec)))


@pytest.mark.parametrize("cases", [None, DTYPES])
@pytest.mark.parametrize(
    "port", [right, in_place, in_place_and_returned, one_of_each, column_major]
)
def test_results_may_be_returned_or_left_in_place(check, port, cases):
    assert check(port, cases).counts == {"pass": 3}


def test_a_port_that_forgets_to_return_its_results_fails(check):
    def port(q, k, positions, spec):
        right(q, k, positions, spec)

    assert {(case.status, case.verdict) for case in check(port).cases} == {("fail", "fault")}


def test_the_arguments_have_the_documented_shapes_and_types(check):
    seen = set()

    def port(q, k, positions, spec):
        seen.add((q.shape, k.shape, q.dtype.name, positions.shape, positions.dtype.name))
        assert q.flags.carray
        return right(q, k, positions, spec)

    assert check(port).passed
    assert check(port, AXES).passed
    assert seen == {
        ((5, 2, 16), (5, 1, 16), "float32", (5,), "int64"),
        ((5, 2, 12), (5, 1, 12), "float32", (3, 5), "int64"),
    }


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda q, k: (q[None], k), "q came back with shape [1, 5, 2, 16]; expected [5, 2, 16]"),
        (lambda q, k: (q, k[:, 0]), "k came back with shape [5, 16]"),
        (lambda q, k: (q.swapaxes(0, 1), k), "q came back with shape [2, 5, 16]"),
        (lambda q, k: (q, k.astype(np.float64)), "k came back as float64; expected float32"),
        (lambda q, k: (q.view(np.int32), k), "q came back as int32"),
        (lambda q, k: (q.astype(">f4"), k), "q came back as >f4"),
        (lambda q, k: (q.tolist(), k), "q came back as a list"),
        (lambda q, k: (q, None), "k came back as a NoneType"),
        (lambda q, k: q, "expected (q, k) or None"),
        (lambda q, k: (q, k, k), "returned a tuple of 3"),
    ],
)
def test_a_wrong_shape_or_dtype_is_never_cast_or_broadcast(check, spoil, reason):
    assert_all_fail(check(lambda *arguments: spoil(*right(*arguments))), reason)


def test_one_16_bit_type_does_not_pass_for_the_other(check):
    def port(*arguments):
        return tuple(x.view(ml_dtypes.bfloat16) for x in right(*arguments))

    assert_all_fail(check(port, DTYPES, select="-float16"), "came back as bfloat16")


@pytest.mark.parametrize(("index", "reason"), [(0, "input q"), (1, "input k"), (2, "positions")])
def test_a_port_that_returns_new_arrays_must_leave_its_inputs_alone(check, index, reason):
    def port(*arguments):
        results = right(*arguments)
        arguments[index][-1] += 1
        return results

    assert_all_fail(check(port), reason)


@pytest.mark.parametrize("cases", [None, DTYPES])
@pytest.mark.parametrize(
    ("index", "side", "reason"),
    [
        (0, 1, "past the end of q"),
        (0, -1, "before the start of q"),
        (1, 1, "past the end of k"),
        (2, 1, "past the end of positions"),
    ],
)
def test_guard_bytes_catch_one_element_written_outside(check, cases, index, side, reason):
    def port(*arguments):
        in_place(*arguments)
        flat = arguments[index].ravel()[::side]
        as_strided(flat, (flat.size + 1,), flat.strides)[-1] = 0

    assert_all_fail(check(port, cases), reason)


def test_rotating_one_token_too_many_is_caught_though_it_only_rewrites_guard_bytes(check):
    def port(q, k, positions, spec):
        longer = [as_strided(x, (len(x) + 1, *x.shape[1:]), x.strides) for x in (q, k)]
        in_place(*longer, np.append(positions, 0), spec)

    assert_all_fail(check(port, DTYPES), "past the end of q")


def test_poisoned_outputs_catch_an_element_never_written(check):
    @ropecheck.port(outputs=True)
    def whole(q, k, positions, spec, out):
        out[0][...], out[1][...] = right(q, k, positions, spec)

    @ropecheck.port(outputs=True)
    def short(q, k, positions, spec, out):
        out[0][...], new_k = right(q, k, positions, spec)
        out[1].ravel()[:-1] = new_k.ravel()[:-1]

    for cases in (None, DTYPES):
        assert check(whole, cases).passed
        assert_all_fail(check(short, cases), "never written")


def test_a_result_that_changes_when_the_call_is_repeated_fails(check):
    calls = []

    def port(q, k, positions, spec):
        calls.append(spec)
        return right(q, k, positions + calls.count(spec) - 1, spec)

    assert_all_fail(check(port), "in the repeat call")


def test_a_port_may_reuse_its_output_arrays(check):
    kept = np.empty((5, 2, 16), np.float32), np.empty((5, 1, 16), np.float32)

    def port(*arguments):
        kept[0][...], kept[1][...] = right(*arguments)
        return kept

    assert check(port, jobs=2).passed


# Tables


def from_tables(q, k, cos, sin, spec):
    return apply_tables(q, cos, sin, spec), apply_tables(k, cos, sin, spec)


def test_a_port_that_takes_tables_is_told_that_no_frequency_was_tested(check):
    declared = ropecheck.port(tables=True)(lambda *arguments: from_tables(*arguments))
    for run in (check(declared), check(from_tables, tables=True), check(declared, AXES)):
        assert run.passed
        assert any("no frequency was tested" in note for note in run.notes)
    assert check(right).notes == ()


@pytest.mark.parametrize("contract", ["ulp:4", "pair-ulp", "budget"])
def test_a_wrong_rotation_fails_with_right_tables(check, contract):
    def port(q, k, cos, sin, spec):
        return from_tables(q, k, cos, -sin, spec)

    run = check(port, tables=True, contract=contract)
    assert {(case.status, case.verdict) for case in run.cases} == {("fail", "fault")}


def test_the_tables_must_be_left_alone(check):
    def port(q, k, cos, sin, spec):
        results = from_tables(q, k, cos, sin, spec)
        sin *= -1
        return results

    assert_all_fail(check(port, tables=True), "the port changed sin")


# Batch rows


def by_rows(row_of_positions):
    @ropecheck.port(batch=True)
    def port(q, k, positions, spec):
        for row in range(len(q)):
            in_place(q[row], k[row], positions[..., row_of_positions(row), :], spec)

    return port


@pytest.mark.parametrize("cases", [None, AXES])
def test_each_batch_row_has_its_own_positions(check, cases):
    assert check(by_rows(lambda row: row), cases).passed
    assert_all_fail(check(by_rows(lambda row: 0), cases), "in the batch row 1 call")


def test_each_batch_row_has_its_own_values(check):
    @ropecheck.port(batch=True)
    def port(q, k, positions, spec):
        for row in reversed(range(len(q))):
            q[row], k[row] = right(q[0], k[0], positions[row], spec)

    assert_all_fail(check(port), "in the batch row 1 call")


def test_a_port_cannot_opt_in_to_batches_and_then_decline_them(check):
    @ropecheck.port(batch=True)
    def port(q, k, positions, spec):
        if len(q) > 1:
            raise ropecheck.Unsupported("one row only")
        in_place(q[0], k[0], positions[0], spec)

    assert check(port).counts == {"error": 3}


# Strided views


def test_a_strided_port_gets_views_of_one_packed_buffer_with_poisoned_gaps(check):
    gaps = []

    @ropecheck.port(strided=True)
    def port(q, k, positions, spec):
        if not q.flags.c_contiguous:
            assert q.strides == k.strides
            assert q.strides[-1] == q.itemsize
            gaps.append(as_strided(q[0, 0], (q.shape[-1] + 1,), (q.itemsize,))[-1].copy())
        in_place(q, k, positions, spec)

    assert check(port, DTYPES).passed
    with np.errstate(invalid="ignore"):
        assert [bool(np.isnan(gap)) for gap in gaps] == [True] * 3


def as_dense(x):
    return as_strided(x, x.shape, np.empty_like(x, order="C").strides)


def test_reading_a_strided_view_as_dense_fails(check):
    @ropecheck.port(strided=True)
    def port(q, k, positions, spec):
        return right(as_dense(q), as_dense(k), positions, spec)

    assert_all_fail(check(port), "in the strided call")


def test_writing_into_the_gaps_of_a_strided_view_fails(check):
    @ropecheck.port(strided=True)
    def port(q, k, positions, spec):
        as_dense(q)[...], as_dense(k)[...] = right(q, k, positions, spec)

    assert_all_fail(check(port), "wrote into the gaps")


def test_a_port_that_does_not_opt_in_gets_no_strided_view(check):
    def port(q, k, positions, spec):
        return right(as_dense(q), as_dense(k), positions, spec)

    assert check(port).passed


@pytest.mark.parametrize("options", [{"framework": "cupy"}, {"framework": "jax", "strided": True}])
def test_an_impossible_declaration_is_refused(options):
    with pytest.raises(ropecheck.InputError, match="jax"):
        ropecheck.port(**options)

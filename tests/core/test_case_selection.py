"""Which cases a run has, and what the settings make of them."""

import hashlib

import numpy as np
import pytest

import ropecheck
from ropecheck import InputError
from ropecheck.cases.positions import as_positions
from ropecheck.cases.recipe import Recipe
from ropecheck.cases.segments import select_segments
from ropecheck.cases.selection import select_cases
from ropecheck.cases.suite import read_suite
from ropecheck.core.arrays import FORMATS, numpy_dtype
from ropecheck.options.settings import Settings
from ropecheck.oracle import exact_rotation

SMALL = 1000


def sources(**settings):
    return select_cases(Settings(**settings)).sources


def small_cases(**settings):
    return {each.name: each.load() for each in sources(**settings) if each.tokens < SMALL}


def fingerprint(pairs):
    return hashlib.sha256(repr(sorted(pairs)).encode()).hexdigest()[:16]


def suite_case(tmp_path, keys):
    (tmp_path / "suite.toml").write_text(f'[[case]]\nname = "a"\nhead_dim = 8\n{keys}\n')
    (recipe,) = read_suite(tmp_path / "suite.toml")
    return recipe.build()


@pytest.mark.parametrize(
    ("model", "of_cases", "of_segments"),
    [
        (None, "0cf8545f0d7e5a20", "4f53cda18c2baa0c"),
        ("phi-3-mini-128k", "cfa2d07bd8eaa70e", "c50bd513c527c005"),
        ("qwen2.5-vl-7b", "0630a9584d6a2dab", "8bdc52cf4d0f2ae6"),
        ("gemma-3-27b", "6d56c375b9fc9b47", "b98990fe3938b314"),
    ],
)
def test_the_names_and_ids_of_version_0_1_0_stay_and_every_other_case_is_added(
    model, of_cases, of_segments
):
    old = [each for each in sources(model=model) if not each.added and each.tokens < SMALL]
    assert fingerprint((each.name, each.load().id) for each in old) == of_cases
    segments = select_segments(Settings(model=model)).segments if model else []
    assert fingerprint((each.name, each.id) for each in segments) == of_segments


def test_a_generated_directory_keeps_what_its_cases_are_for(tmp_path):
    (tmp_path / "suite.toml").write_text(
        "[defaults]\nhead_dim = 8\npositions = [1, 2, 3]\n"
        '[[case]]\nname = "a@1"\nadded = true\n[[case]]\nname = "b"\nrepresentative = true\n'
    )
    ropecheck.generate(tmp_path / "suite.toml", tmp_path / "out")
    for path in ("suite.toml", "out"):
        facts = [
            (each.group, each.ordered, each.added, each.representative, each.tokens, each.elements)
            for each in sources(cases=tmp_path / path)
        ]
        assert facts == [("a@", True, "0.1.0.post1", False, 3, 72), ("b", False, None, True, 3, 72)]


@pytest.mark.parametrize(
    ("given", "dtype"),
    [([1, 2], "int64"), (np.uint8([1]), "int64"), ([1.0, -4.0], "int64"), ([0.5, 2], "float32")],
)
def test_positions_are_int64_unless_one_is_fractional(given, dtype):
    assert as_positions(given).dtype == dtype
    assert as_positions(given).tolist() == list(given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([0.1], "must be float32"),
        ([np.nan], "NaN"),
        ([True], "expected numbers"),
        (np.uint64([2**63]), "past the limit"),
    ],
)
def test_positions_that_would_change_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        as_positions(given)


def test_with_heads_model_every_call_has_the_models_heads():
    settings = {"model": "llama-3.1-8b", "heads": "model"}
    per_token = (32 + 8) * 128
    assert all(each.elements == each.tokens * per_token for each in sources(**settings))
    assert max(each.elements for each in sources(**settings)) <= 2**25
    segment = select_segments(Settings(**settings)).segments[0]
    call = segment.series.case(0, 3)
    assert (call.q.shape[1], call.k.shape[1]) == (32, 8)
    assert segment.id not in {
        each.id for each in select_segments(Settings(model="llama-3.1-8b"))[0]
    }
    with pytest.raises(InputError, match="needs --model"):
        sources(heads="model")


@pytest.mark.parametrize(("model", "heads"), [("llama-3.1-8b", (33, 11)), ("phi-2", (33, 33))])
def test_odd_head_counts_keep_the_models_kind_of_attention(model, heads):
    case = small_cases(model=model)["odd-heads"]
    assert (case.q.shape[1], case.k.shape[1]) == heads


def test_an_mrope_model_has_cases_of_text_alone():
    cases = small_cases(model="qwen2.5-vl-7b")
    assert cases["text-start"].positions.tolist() == [list(range(9))] * 3
    assert (cases["text-end"].positions == cases["text-end"].positions[0]).all()
    assert (cases["edges"].positions != cases["edges"].positions[0]).any()


@pytest.mark.parametrize("op", ["backward", "shift"])
def test_an_input_that_cancels_does_so_in_every_operation(op):
    settings = {"model": "deepseek-v3", "overrides": "output_pairing=half", "op": op}
    case = small_cases(**settings)["edges-cancel"]
    rotation = case.spec.as_rotation()
    turned = np.abs(exact_rotation(rotation, case.q, case.positions))
    y0, y1 = (turned[..., channels] for channels in rotation.channels(output=True))
    assert case.spec.op == op
    # The input was built from float32 angles, which are off by up to 0.02 at the far positions.
    assert (np.minimum(y0, y1) <= 0.02 * np.maximum(y0, y1)).all()


def test_a_shift_moves_both_ways_in_runs_and_keeps_the_anchor():
    cases = small_cases(model="phi-3-mini-128k", op="shift")
    assert cases["first-8"].positions.tolist() == [-3, -2, -1, 0, 4, 5, 6, 7]
    assert all(case.positions.max() == case.spec.anchor for case in cases.values())
    segments = select_segments(Settings(model="phi-2", op="shift"), 5).segments
    distances = [each.series.case(0, 5).positions.tolist() for each in segments]
    assert distances == [[0, 1, 2, 3, 4], [0, -1, -2, -3, -4]]


def normed(x, norm, eps):
    return x / np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + eps) * np.array(norm.q_weight)


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_cases_of_a_norm_show_a_wrong_order_a_missing_weight_and_a_wrong_eps(dtype):
    cases = small_cases(model="qwen3-8b", norm="before", dtype=dtype)
    case = cases["edges"]
    x, norm, rotation = case.q.astype(np.float64), case.spec.norm, case.spec.as_rotation()
    weight = np.array(norm.q_weight)
    assert norm.eps == 1e-6
    assert norm.q_weight != norm.k_weight
    assert (weight.astype(numpy_dtype(dtype)) == weight).all()
    right = exact_rotation(rotation, normed(x, norm, norm.eps), case.positions)
    for wrong in (
        normed(exact_rotation(rotation, x, case.positions), norm, norm.eps),
        exact_rotation(rotation, normed(x, norm, norm.eps) / weight, case.positions),
        exact_rotation(rotation, normed(x, norm, 2 * norm.eps), case.positions),
    ):
        assert np.abs(wrong - right).max() > 0.25
    assert np.isfinite(np.square(cases["edges-wide"].q.astype(np.float32)).sum())


def test_the_bundled_cases_have_both_usual_eps_and_a_query_scale_where_one_is_defined():
    specs = [case.spec for case in small_cases(norm="after", query_scale=True).values()]
    assert {spec.norm.eps for spec in specs} == {1e-6, 1e-5}
    assert all((spec.query_scale is None) == (spec.axes is not None) for spec in specs)


def test_a_models_query_scale_is_checked_only_if_it_is_declared():
    undeclared = select_cases(Settings(model="ministral-3-3b"))
    assert undeclared.sources[0].load().spec.query_scale is None
    assert any("--query-scale" in note for note in undeclared.notes)
    declared = select_cases(Settings(model="ministral-3-3b", query_scale=True))
    assert declared.sources[0].load().spec.query_scale.length == 16384
    assert not any("--query-scale" in note for note in declared.notes)


def test_a_run_names_the_parts_that_it_leaves_out():
    (note,) = select_cases(Settings(model="deepseek-v3.2")).notes
    assert "--part indexer" in note
    assert sources(model="deepseek-v3.2", part="indexer")[0].load().spec.part == "indexer"


def test_a_suite_states_an_operation_a_norm_and_a_grid(tmp_path):
    assert suite_case(tmp_path, 'positions = [1]\nop = "Shift"').spec.op == "shift"
    assert suite_case(tmp_path, 'positions = [1]\nnorm = "after"').spec.norm.order == "after"
    stated = suite_case(tmp_path, 'positions = [1]\nnorm = { order = "before", eps = 0.5 }')
    assert (stated.spec.norm.eps, len(stated.spec.norm.k_weight)) == (0.5, 8)
    grid = "axes = [0, 0, 1, 1]\ngrid = [[0, 7], [-0.5, 0.5, 2]]\npositions = [0, 4, 5]"
    positions = suite_case(tmp_path, grid).positions
    assert (positions.dtype, positions.tolist()) == ("float32", [[0, 7, 7], [-0.5, 0.5, 2]])


def test_a_case_of_another_operation_is_refused(tmp_path):
    suite_case(tmp_path, 'positions = [1]\nop = "shift"')
    with pytest.raises(InputError, match="a: it is a case of op shift"):
        small_cases(cases=tmp_path / "suite.toml", op="backward")


def test_what_is_left_out_is_listed_and_a_large_case_is_never_built(monkeypatch):
    built = []
    build = Recipe.build
    monkeypatch.setattr(Recipe, "build", lambda self: built.append(self.name) or build(self))
    chosen = select_cases(Settings(model="phi-2", skip=("cancel", "typo"), max_tokens=257))
    assert [(each.name, each.reason.split()[3]) for each in chosen.left_out] == [
        ("edges-cancel", "--skip"),
        ("last-65537", "--max-tokens"),
    ]
    assert chosen.left_out[1].elements == 65537 * 2 * 80
    assert "last-65537" not in built
    assert chosen.left_out[0].id == small_cases(model="phi-2")["edges-cancel"].id
    assert "first-257" in [each.name for each in chosen.sources]
    assert ["typo" in note for note in chosen.notes] == [True]


def test_each_left_out_case_belongs_to_one_shard():
    shards = [select_cases(Settings(model="phi-2", max_tokens=8, shard=f"{i}/2")) for i in (1, 2)]
    first, second = (
        {each.id for each in shard.left_out} | {each.load().id for each in shard.sources}
        for shard in shards
    )
    assert (set(shards[0].shard.elsewhere), set(shards[1].shard.elsewhere)) == (second, first)


def test_max_tokens_cuts_a_sweeps_calls_and_loses_no_position():
    chosen = select_segments(Settings(model="phi-3-mini-128k", max_tokens=16), 100)
    calls = [
        segment.series.case(call.start, call.stop)
        for segment in chosen.segments
        for call in segment.calls()
    ]
    assert max(call.tokens for call in calls) == 16
    assert np.concatenate([call.positions[:-1] for call in calls]).tolist() == list(range(100))
    # One token leaves no room beside the anchor.
    assert not select_segments(Settings(model="phi-3-mini-128k", max_tokens=1), 100).segments


def test_tokens_picked_from_a_sweep_are_those_of_their_calls():
    series = select_segments(Settings(model="qwen2.5-vl-7b", max_tokens=8), 20).segments[0].series
    picked, call = series.case_of([3, 17]), series.case(16, 20)
    assert picked.take(slice(1, 2)).id == call.take(slice(1, 2)).id
